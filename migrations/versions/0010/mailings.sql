-- A message of a mailing has an id, a number and a text of its own. A single message has those of its proposal.
ALTER TABLE countersign.deliveries
    DROP CONSTRAINT deliveries_message_id_fkey,
    ADD proposal_id uuid REFERENCES countersign.proposals,
    ADD number integer,
    ADD content jsonb;
UPDATE countersign.deliveries SET proposal_id = message_id;
ALTER TABLE countersign.deliveries
    ALTER proposal_id SET NOT NULL,
    ADD CONSTRAINT released_once UNIQUE (proposal_id, number),
    ADD CONSTRAINT only_mailings_are_numbered CHECK ((number IS NULL) = (proposal_id = message_id));
