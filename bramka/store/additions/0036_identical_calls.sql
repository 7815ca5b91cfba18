-- These find the few calls that matter among many identical ones. Equal values can be spelt in several ways, each with
-- its own digest.
ALTER TABLE bramka_admissions ADD COLUMN digest TEXT NOT NULL DEFAULT '';
UPDATE bramka_admissions SET digest = calls.digest FROM calls WHERE calls.id = call_id AND value_key <> '';
CREATE INDEX bramka_admissions_by_spelling ON bramka_admissions (value_key, digest) WHERE value_key <> '';
CREATE INDEX bramka_effects_by_digest ON calls (digest, (state = 'unknown'), started_at)
    WHERE started_at IS NOT NULL AND state <> 'failed';
CREATE INDEX bramka_effects_by_key ON calls (once) WHERE once IS NOT NULL AND started_at IS NOT NULL AND state <> 'failed';
