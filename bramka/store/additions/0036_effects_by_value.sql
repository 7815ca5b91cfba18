-- When an admitted call started, unless it failed, and whether its outcome is unknown. With these an approval finds the
-- latest identical effects without reading every identical call.
ALTER TABLE bramka_admissions ADD COLUMN effect_at TEXT;
ALTER TABLE bramka_admissions ADD COLUMN is_unknown INTEGER NOT NULL DEFAULT 0;
UPDATE bramka_admissions SET effect_at = calls.started_at, is_unknown = CASE calls.state WHEN 'unknown' THEN 1 ELSE 0 END
    FROM calls WHERE calls.id = call_id AND stage = 'proposal' AND calls.started_at IS NOT NULL AND calls.state <> 'failed';
CREATE INDEX bramka_admissions_effects ON bramka_admissions (value_key, is_unknown, effect_at) WHERE effect_at IS NOT NULL;
