-- While it is set, callers are shown it as the proposal's state. A backfill that is being previewed is stored as waiting,
-- so that it expires and fills the queue like any other. From its approval on, it is stored as committed.
ALTER TABLE countersign.proposals ADD stage text;

CREATE TABLE countersign.backfills (
    proposal_id uuid PRIMARY KEY REFERENCES countersign.proposals,
    -- What is left to do, even while it is paused. Null while it waits for approval, and in the end.
    work text CHECK (work IN ('preview', 'commit', 'check', 'undo')),
    -- The role in whose name that is done: the agent's login, and then the approver.
    actor text NOT NULL,
    -- Its place and its counts, and what its preview adds up to. features/backfills/store.py has the fields.
    progress json NOT NULL,
    summary json NOT NULL
);

-- A dispatcher holds the row while it works on the backfill. No call waits for it, so there is no foreign key.
CREATE TABLE countersign.backfill_turns (
    proposal_id uuid PRIMARY KEY,
    due_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- A preview that a switch or a key has stopped waits for the next version of the policy.
    stopped_under bigint,
    -- How many turns in a row have met trouble that may pass.
    mishaps integer NOT NULL DEFAULT 0
);

-- The preview, in the batches in which it was made. One is deleted when it is committed, unless rows were skipped.
CREATE TABLE countersign.backfill_parts (
    proposal_id uuid NOT NULL REFERENCES countersign.backfills ON DELETE CASCADE,
    -- The position of its first row in the whole preview.
    first_row bigint NOT NULL,
    row_count integer NOT NULL,
    -- Its keys, and what each row's commit is held to.
    terms json NOT NULL,
    -- Its rows, as the agent's scope shows them.
    shown json NOT NULL,
    -- Once it is finished: which of them were skipped.
    skipped integer[],
    PRIMARY KEY (proposal_id, first_row)
);

-- Which of a backfill's snapshots were committed together, and so are undone together.
CREATE TABLE countersign.backfill_batches (
    undo_id uuid NOT NULL REFERENCES countersign.commits,
    first_position integer NOT NULL,
    snapshot_count integer NOT NULL,
    undo_plan jsonb NOT NULL,
    -- In full. If only some of its rows are restored, their snapshots say so.
    is_undone boolean NOT NULL DEFAULT false,
    PRIMARY KEY (undo_id, first_position)
);
