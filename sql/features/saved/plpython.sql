-- Finds the next time of a schedule with features/saved/schedule.py, for run_due().

CREATE OR REPLACE FUNCTION countersign_private.next_run(schedule text, time_zone text) RETURNS timestamptz
LANGUAGE plpython3u SET search_path = pg_catalog, pg_temp AS $$
if "schedule" not in SD:
    SD["schedule"] = {{load}}("features.saved.schedule")
return SD["schedule"].next_run(schedule, time_zone)
$$;
