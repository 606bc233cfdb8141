-- What is left to do when an agent's work does not end by itself.

-- A few of PostgreSQL's functions, such as translate(), never look for a cancel, and SIGKILL would restart the server.
CREATE OR REPLACE FUNCTION countersign_private.note_stuck(worker_pid integer, agent bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM countersign.stuck_workers w
    WHERE NOT EXISTS (SELECT FROM pg_stat_get_activity(w.pid) s WHERE s.backend_start = w.backend_start);
    INSERT INTO countersign.stuck_workers
    SELECT pid, backend_start, agent FROM pg_stat_get_activity(worker_pid);
END $$;

CREATE OR REPLACE FUNCTION countersign_private.stuck_pids(agent bigint) RETURNS integer[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT w.pid FROM countersign.stuck_workers w, pg_stat_get_activity(w.pid) s
                 WHERE w.agent_id = agent AND s.backend_start = w.backend_start);
END $$;

-- PostgreSQL takes some locks before it checks rights, and any login can hold its own row of pg_authid. So an agent
-- could make the kill switch or a revocation wait. A session that only calls the doors holds neither.
CREATE OR REPLACE FUNCTION countersign_private.evict_lock_holders(agent text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    PERFORM pg_terminate_backend(s.pid) FROM pg_stat_activity s JOIN countersign.agents a ON a.login = s.usesysid
    WHERE a.name = coalesce(agent, a.name)
      AND (s.backend_xid IS NOT NULL OR s.pid IN (SELECT pid FROM pg_locks WHERE relation >= 16384));
END $$;
