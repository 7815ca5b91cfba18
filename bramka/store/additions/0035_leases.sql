-- The workers that hold tasks of Temporal's. Each counts `renewals` up for as long as it lives.
CREATE TABLE bramka_leases (
    worker TEXT PRIMARY KEY,
    namespace TEXT NOT NULL,
    renewals BIGINT NOT NULL
);

-- The activities that they are running, by task token. A row lasts only as long as its activity.
CREATE TABLE bramka_leased_tasks (
    worker TEXT NOT NULL,
    number BIGINT NOT NULL,
    token TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    PRIMARY KEY (worker, number)
);
