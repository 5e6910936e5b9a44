-- +goose Up
CREATE TABLE usage (
    day           TEXT NOT NULL, -- YYYY-MM-DD, in UTC
    user          TEXT NOT NULL,
    kind          TEXT NOT NULL,
    name          TEXT NOT NULL,
    count         INTEGER NOT NULL,
    input_tokens  INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    seconds       REAL NOT NULL,
    dollars       REAL NOT NULL,
    metered_at    INTEGER NOT NULL, -- Unix milliseconds
    PRIMARY KEY (day, user, kind, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE alerts (
    id      TEXT PRIMARY KEY,
    body    TEXT NOT NULL,   -- JSON
    pending INTEGER NOT NULL -- the webhook has yet to take it
) STRICT, WITHOUT ROWID;

CREATE TABLE turns (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    owner       TEXT NOT NULL,
    session     TEXT REFERENCES sessions ON DELETE CASCADE,
    lease       INTEGER NOT NULL, -- counts claims; only the latest may write
    lease_until INTEGER,          -- Unix milliseconds, as is the next; NULL once the turn has ended
    created_at  INTEGER NOT NULL,
    record      TEXT NOT NULL     -- JSON
) STRICT;

CREATE INDEX turns_by_owner ON turns (owner);
CREATE INDEX turns_by_session ON turns (session);
CREATE UNIQUE INDEX turns_under_way ON turns (session) WHERE lease_until IS NOT NULL;

CREATE TABLE turn_steps (
    turn TEXT NOT NULL REFERENCES turns (id) ON DELETE CASCADE,
    seq  INTEGER NOT NULL,
    step TEXT NOT NULL, -- JSON
    UNIQUE (turn, seq)
) STRICT;
