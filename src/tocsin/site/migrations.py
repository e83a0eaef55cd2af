"""The store's tables. A change is a new script at the end; `user_version` counts those that have run.

Times are seconds since 1970.
"""

_FIRST = """
-- What watch needs to carry on: read positions, templates, the detector.
CREATE TABLE state (owner TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (owner, key));
-- The batches that the detector has seen since its state was saved.
CREATE TABLE journal (n INTEGER PRIMARY KEY, flows BLOB NOT NULL);

CREATE TABLE sensors (name TEXT PRIMARY KEY, health TEXT NOT NULL);

-- Narrow, so that filters are quick. `seen` is the last flow's time; `revision` counts the store's changes.
CREATE TABLE incidents (
    n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE,
    family TEXT NOT NULL, severity INTEGER NOT NULL, risk REAL NOT NULL, direction TEXT, seen REAL NOT NULL,
    status TEXT NOT NULL DEFAULT 'open', owner TEXT, verdict TEXT, true_family TEXT, allowed_by INTEGER,
    -- A bit for each of source, destination and port whose values are all in `ends`.
    listed INTEGER NOT NULL,
    updated REAL NOT NULL, triaged REAL, revision INTEGER NOT NULL
);
-- Each holds every column that a query filters by, so a rare match costs a scan of the index alone.
CREATE INDEX by_risk ON incidents (status, risk, severity, seen, family, direction, owner, verdict);
CREATE INDEX by_time ON incidents (status, seen, risk, family, severity, direction, owner, verdict);
CREATE INDEX by_revision ON incidents (revision);
CREATE INDEX judged ON incidents (triaged) WHERE verdict IS NOT NULL;
CREATE INDEX expiring ON incidents (updated) WHERE verdict IS NULL;
CREATE INDEX hidden ON incidents (allowed_by) WHERE allowed_by IS NOT NULL;
CREATE INDEX owned ON incidents (owner) WHERE owner IS NOT NULL;
CREATE TABLE revision (n INTEGER NOT NULL);
INSERT INTO revision VALUES (0);

-- The whole incident as JSON, and its sample flows as deflated JSON lines.
CREATE TABLE details (incident INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, body TEXT NOT NULL);
CREATE TABLE examples (incident INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, flows BLOB NOT NULL);
CREATE TABLE ends (
    incident INTEGER REFERENCES incidents ON DELETE CASCADE, side INTEGER, value BLOB,
    PRIMARY KEY (incident, side, value)
) WITHOUT ROWID;
CREATE INDEX by_end ON ends (side, value);

CREATE TABLE counts (
    status TEXT, severity INTEGER, family TEXT, incidents INTEGER NOT NULL, PRIMARY KEY (status, severity, family)
) WITHOUT ROWID;
CREATE TRIGGER count_new AFTER INSERT ON incidents BEGIN
    INSERT INTO counts VALUES (new.status, new.severity, new.family, 1)
        ON CONFLICT DO UPDATE SET incidents = incidents + 1;
END;
CREATE TRIGGER count_changed AFTER UPDATE OF status, severity, family ON incidents BEGIN
    UPDATE counts SET incidents = incidents - 1
        WHERE (status, severity, family) = (old.status, old.severity, old.family);
    INSERT INTO counts VALUES (new.status, new.severity, new.family, 1)
        ON CONFLICT DO UPDATE SET incidents = incidents + 1;
END;
CREATE TRIGGER count_gone AFTER DELETE ON incidents BEGIN
    UPDATE counts SET incidents = incidents - 1
        WHERE (status, severity, family) = (old.status, old.severity, old.family);
END;

-- Who did what, people and watch alike; and what each triage replaced, so that it can be undone.
CREATE TABLE actions (
    n INTEGER PRIMARY KEY, at REAL NOT NULL, who TEXT NOT NULL, kind TEXT NOT NULL, what TEXT NOT NULL
);
CREATE INDEX by_kind ON actions (kind);
CREATE TABLE changes (
    incident INTEGER REFERENCES incidents ON DELETE CASCADE, action INTEGER,
    status TEXT, owner TEXT, verdict TEXT, true_family TEXT, allowed_by INTEGER,
    PRIMARY KEY (incident, action)
) WITHOUT ROWID;
CREATE INDEX by_action ON changes (action);

CREATE TABLE allowed (
    n INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL, who TEXT NOT NULL, added REAL NOT NULL, expires REAL,
    hits INTEGER NOT NULL DEFAULT 0, last_hit REAL
);

CREATE TABLE outbox (
    n INTEGER PRIMARY KEY AUTOINCREMENT, output TEXT NOT NULL,
    incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    again INTEGER NOT NULL, due REAL NOT NULL, attempts INTEGER NOT NULL DEFAULT 0, error TEXT
);
CREATE INDEX by_due ON outbox (output, due);
CREATE INDEX unsent ON outbox (incident);

CREATE TABLE models (
    id TEXT PRIMARY KEY, stage TEXT NOT NULL, since REAL NOT NULL, why TEXT NOT NULL, added REAL NOT NULL,
    card TEXT NOT NULL, evidence TEXT
);
CREATE TABLE model_files (id TEXT PRIMARY KEY REFERENCES models ON DELETE CASCADE, content BLOB NOT NULL);

-- Who may use the console. Only digests are kept; a revoked token has none.
CREATE TABLE tokens (name TEXT PRIMARY KEY, role TEXT NOT NULL, digest BLOB UNIQUE, issued REAL NOT NULL, expires REAL);
CREATE TABLE sign_ins (digest BLOB PRIMARY KEY, token BLOB NOT NULL, expires REAL NOT NULL) WITHOUT ROWID;

-- What the guardrail made of an incident, with its rules as JSON.
CREATE TABLE decisions (
    incident INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, action TEXT NOT NULL, reasons TEXT NOT NULL
);
CREATE INDEX escalations ON decisions (incident) WHERE action = 'escalate';
-- A block names its incident by id, as it may outlast it.
CREATE TABLE blocks (
    number INTEGER PRIMARY KEY AUTOINCREMENT, incident TEXT NOT NULL, address TEXT NOT NULL, state TEXT NOT NULL,
    proposed REAL NOT NULL, approved REAL, approved_by TEXT, expires REAL, ended REAL, ended_by TEXT, error TEXT
);
CREATE INDEX blocks_by_incident ON blocks (incident);
CREATE INDEX blocks_by_address ON blocks (address, ended);
CREATE INDEX blocks_by_state ON blocks (state);
CREATE INDEX blocks_by_approval ON blocks (approved) WHERE approved IS NOT NULL;
-- A language model's summary, written when the incident had this many flows. `text` is null if it was refused.
CREATE TABLE summaries (
    incident INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE,
    text TEXT, model TEXT NOT NULL, flows INTEGER NOT NULL, severity TEXT NOT NULL
);
"""

MIGRATIONS = (_FIRST,)
