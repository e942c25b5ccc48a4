-- A `doc` column is the JSON of a typed struct. The other columns are what queries need.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

CREATE TABLE projects (number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, doc TEXT) STRICT;

CREATE TABLE cards (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project TEXT NOT NULL,
    slug TEXT NOT NULL,
    parent TEXT REFERENCES cards (id),
    doc TEXT NOT NULL,
    UNIQUE (project, slug)
) STRICT;
CREATE INDEX cards_by_parent ON cards (parent);

-- A card's version rises above every other's whenever anything about it changes. That is with each
-- event, so it is kept apart from the card's long row.
CREATE TABLE changes (version INTEGER PRIMARY KEY AUTOINCREMENT, card TEXT NOT NULL UNIQUE) STRICT;

CREATE TABLE chat (
    id INTEGER PRIMARY KEY,
    card TEXT NOT NULL REFERENCES cards (id),
    at INTEGER NOT NULL,
    author TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX chat_by_card ON chat (card, id);

CREATE TABLE attachments (
    id TEXT PRIMARY KEY,
    card TEXT NOT NULL REFERENCES cards (id),
    doc TEXT NOT NULL
) STRICT;
CREATE INDEX attachments_by_card ON attachments (card);

CREATE TABLE tags (
    project TEXT NOT NULL,
    name TEXT NOT NULL COLLATE NOCASE,
    doc TEXT NOT NULL,
    PRIMARY KEY (project, name)
) STRICT;

-- A lease is the session of a pod's main process. Its children name it.
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    card TEXT NOT NULL REFERENCES cards (id),
    lease TEXT NOT NULL,
    live INTEGER NOT NULL,
    doc TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_card ON sessions (card);
CREATE INDEX sessions_by_lease ON sessions (lease);
CREATE INDEX live_sessions ON sessions (number) WHERE live;
CREATE UNIQUE INDEX one_live_lease ON sessions (card) WHERE live AND id = lease;

-- A push with no session is a message that waits for the card's next one.
CREATE TABLE pushes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    card TEXT NOT NULL REFERENCES cards (id),
    session TEXT REFERENCES sessions (id),
    is_message INTEGER NOT NULL,
    handled INTEGER NOT NULL DEFAULT 0,
    doc TEXT NOT NULL
) STRICT;
CREATE INDEX pushes_by_card ON pushes (card, id);
CREATE INDEX pushes_queued ON pushes (card, id) WHERE is_message AND NOT handled;
CREATE INDEX pushes_to_send ON pushes (session, id) WHERE NOT handled;

CREATE TABLE streams (
    session TEXT NOT NULL REFERENCES sessions (id),
    id TEXT NOT NULL,
    acked INTEGER NOT NULL,
    PRIMARY KEY (session, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE tool_results (
    session TEXT NOT NULL REFERENCES sessions (id),
    request TEXT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (session, request)
) STRICT;

CREATE TABLE feed (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    card TEXT NOT NULL REFERENCES cards (id),
    at INTEGER NOT NULL,
    author TEXT NOT NULL,
    doc TEXT NOT NULL
) STRICT;
CREATE INDEX feed_by_card ON feed (card, id);

CREATE TABLE transcripts (
    card TEXT NOT NULL REFERENCES cards (id),
    lane TEXT NOT NULL,
    conversation TEXT NOT NULL,
    PRIMARY KEY (card, lane)
) STRICT;

-- What the watcher remembers about a card's pull request.
CREATE TABLE care (card TEXT PRIMARY KEY REFERENCES cards (id), doc TEXT NOT NULL) STRICT;

-- On plain git these are the pull requests themselves.
CREATE TABLE plain_pulls (
    project TEXT NOT NULL,
    number INTEGER NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (project, number)
) STRICT;
CREATE INDEX plain_pulls_by_branch ON plain_pulls (project, doc ->> 'branch');
