-- Each sub-agent's run, with the call that started it. `stopped` says why it may do nothing more.
CREATE TABLE bramka_delegations (run TEXT PRIMARY KEY, call_id TEXT NOT NULL UNIQUE, root TEXT NOT NULL, stopped TEXT NOT NULL);
CREATE INDEX bramka_delegations_at_work ON bramka_delegations (root) WHERE stopped = '';

-- A row for each run above a sub-agent's. `turn` is the root's.
CREATE TABLE bramka_descendants (ancestor TEXT NOT NULL, turn INTEGER NOT NULL, run TEXT NOT NULL, PRIMARY KEY (ancestor, turn, run));

-- What the runs of a tree have spent: in the whole run, and in each of the root's turns.
CREATE TABLE bramka_accounts (run TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE bramka_turn_accounts (run TEXT NOT NULL, turn INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run, turn));

-- A sub-agent's answer, not masked, until its parent's call has it.
CREATE TABLE bramka_sub_answers (run TEXT PRIMARY KEY, body TEXT NOT NULL);
