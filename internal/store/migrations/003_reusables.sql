-- +goose Up
-- What outlives the session that made it: cached setups and spare volumes.
CREATE TABLE reusables (
    kind   TEXT NOT NULL,
    name   TEXT NOT NULL,
    record TEXT NOT NULL, -- JSON
    PRIMARY KEY (kind, name)
) STRICT, WITHOUT ROWID;
