-- Mailings. Once one is released, each of its messages is a delivery like any other.

-- The numbers, from 1, of those that have opted out. Each item is a recipient's spellings.
CREATE OR REPLACE FUNCTION countersign_private.opted_out_among(recipients jsonb) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_jsonb(ARRAY(SELECT number FROM jsonb_array_elements(recipients) WITH ORDINALITY AS listed (spellings, number)
                          WHERE EXISTS (SELECT FROM countersign_private.opt_outs_of(spellings))))
$$;

-- Due one after the other, so that they leave in their order.
CREATE OR REPLACE FUNCTION countersign_private.release_mailing(mailing uuid, messages jsonb, skipped integer[], sandbox boolean)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO countersign.deliveries (message_id, proposal_id, number, content, agent_id, channel, state, due_at)
    SELECT gen_random_uuid(), p.id, number, content, p.agent_id, content->>'channel', 'queued',
           now() + number * interval '1 microsecond'
    FROM countersign.proposals p, jsonb_array_elements(messages) WITH ORDINALITY AS listed (content, number)
    WHERE p.id = mailing;
    SELECT CASE WHEN sandbox THEN countersign_private.end_delivery(message_id, 'sandboxed', 'The sandbox was on.')
                ELSE countersign_private.end_delivery(message_id, 'skipped', 'The recipient has opted out.') END
    FROM countersign.deliveries WHERE proposal_id = mailing AND (sandbox OR number = ANY (skipped));
$$;

-- What became of each of its messages, in their order. Empty until it is released.
CREATE OR REPLACE FUNCTION countersign_private.mailing_deliveries(mailing uuid) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object('message_id', id, 'delivery', delivery, 'note', note, 'provider_id', provider_id)
        FROM countersign.message_facts WHERE proposal_id = mailing ORDER BY number))
$$;
