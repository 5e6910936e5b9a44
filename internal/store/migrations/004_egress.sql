-- +goose Up
CREATE TABLE egress_logs (
    session TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    log     TEXT NOT NULL -- JSON
) STRICT;
