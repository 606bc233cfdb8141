-- What the policy excludes or hides in tables that are outside the scope, and so have no grants to say it.
-- Such a table may share its rows with one that is inside, today or after an ATTACH or INHERIT.
CREATE TABLE countersign.withheld_tables (
    agent_id bigint NOT NULL REFERENCES countersign.agents,
    relation regclass NOT NULL,
    excluded boolean NOT NULL,
    hidden text[] NOT NULL,
    PRIMARY KEY (agent_id, relation)
);

ALTER TABLE countersign.scope_tables
    -- Generated columns that the policy shows, though they are computed from a hidden one.
    ADD shown text[] NOT NULL DEFAULT '{}',
    -- A row that was changed before this time may lie outside the filter.
    ADD filtered_since timestamptz NOT NULL DEFAULT '-infinity';
