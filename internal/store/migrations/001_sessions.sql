-- +goose Up
CREATE TABLE installation (
    id  TEXT NOT NULL,
    key BLOB NOT NULL
) STRICT;

CREATE TABLE providers (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE TABLE sessions (
    id          TEXT PRIMARY KEY,
    owner       TEXT NOT NULL,
    name        TEXT,
    request_key TEXT,
    state       TEXT NOT NULL,
    created_at  INTEGER NOT NULL, -- Unix nanoseconds
    record      TEXT NOT NULL     -- JSON
) STRICT, WITHOUT ROWID;

CREATE UNIQUE INDEX sessions_by_name ON sessions (owner, name) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX sessions_by_request ON sessions (owner, request_key) WHERE request_key IS NOT NULL;

CREATE TABLE events (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq     INTEGER NOT NULL,
    time    INTEGER NOT NULL, -- Unix nanoseconds
    type    TEXT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (session, seq)
) STRICT, WITHOUT ROWID;

CREATE TABLE setup_logs (
    session TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    output  BLOB NOT NULL
) STRICT;
