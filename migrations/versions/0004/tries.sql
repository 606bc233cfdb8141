-- This hour's count of previews and of tries at a commit. A row of budgets commits together with the work that it pays
-- for. These count work that is rolled back, and are committed before it.
CREATE TABLE countersign.tries (
    person regrole NOT NULL,
    budget text NOT NULL,
    hour timestamptz NOT NULL,
    used bigint NOT NULL,
    PRIMARY KEY (person, budget)
);
