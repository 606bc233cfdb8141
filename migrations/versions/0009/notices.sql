-- What Countersign itself has to send. A row holds no content: that is read from its source when its turn comes.
CREATE TABLE countersign.outbox_items (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    source text NOT NULL,
    source_id uuid NOT NULL,
    agent_id bigint REFERENCES countersign.agents,
    topic text NOT NULL,
    -- 'email', or 'webhook:NAME'. Only an email has a recipient.
    route text NOT NULL,
    recipient text,
    state countersign.delivery_state NOT NULL DEFAULT 'queued',
    attempts integer NOT NULL DEFAULT 0,
    queued_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- While queued, when to try next. While sending, when to stop waiting for the outcome.
    due_at timestamptz DEFAULT clock_timestamp(),
    finished_at timestamptz,
    note text,
    CONSTRAINT once_to_each UNIQUE NULLS NOT DISTINCT (source_id, route, recipient),
    CONSTRAINT only_open_items_are_due CHECK ((state IN ('queued', 'sending')) = (due_at IS NOT NULL)),
    CONSTRAINT due_or_finished CHECK ((due_at IS NULL) <> (finished_at IS NULL))
);
CREATE INDEX open_outbox_items ON countersign.outbox_items (state, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX sent_outbox_items ON countersign.outbox_items (agent_id, topic, finished_at) WHERE state = 'sent';

CREATE TABLE countersign.notice_events (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    event text NOT NULL CHECK (event IN ('waiting', 'expiring', 'decided', 'alert', 'test')),
    happened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    agent_id bigint REFERENCES countersign.agents,
    proposal_id uuid REFERENCES countersign.proposals,
    -- What was so at that moment, and can't be read later.
    facts jsonb NOT NULL DEFAULT '{}',
    -- For a proposal that waits: the policy's version and the preview, as they were when this was noted.
    basis text,
    is_addressed boolean NOT NULL DEFAULT false,
    CONSTRAINT once_for_a_proposal UNIQUE (proposal_id, event)
);
CREATE INDEX unaddressed_events ON countersign.notice_events (happened_at) WHERE NOT is_addressed;

ALTER TABLE countersign.deliveries ADD provider_id text;
