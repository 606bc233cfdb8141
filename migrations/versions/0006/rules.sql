-- What of a rule must follow a rename. The rest of it is among the options of each agent that it holds for.
CREATE TABLE countersign.rules (
    name text PRIMARY KEY,
    relation regclass,
    -- Empty: the agent's own.
    approvers regrole[] NOT NULL
);

-- By the agent's name, so that an agent which is given another person does not start the day afresh.
CREATE TABLE countersign.rule_totals (
    agent text NOT NULL,
    rule text NOT NULL,
    day date NOT NULL,
    total numeric NOT NULL,
    PRIMARY KEY (agent, rule)
);

-- Those that were not enough to commit. The commit's reply keeps all of them.
CREATE TABLE countersign.approvals (
    preview_id uuid NOT NULL REFERENCES countersign.previews ON DELETE CASCADE,
    approver regrole NOT NULL,
    approved_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (preview_id, approver)
);

-- The name of each rule that it trips, with the reason.
ALTER TABLE countersign.previews ADD rules jsonb NOT NULL DEFAULT '{}';

ALTER TABLE countersign.proposals
    -- The preview that was last made or approved, and in the end the one that was committed.
    ADD current_preview_id uuid,
    -- Those that this preview trips.
    ADD rules text[] NOT NULL DEFAULT '{}';
UPDATE countersign.proposals SET current_preview_id = agent_preview_id WHERE state = 'waiting';

-- It gains an argument with a default, and a call could not tell the two apart.
DROP FUNCTION IF EXISTS countersign_private.close_proposal;
