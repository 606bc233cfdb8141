-- The application that the upgrade test guards. Not the example shop, which is free to use features of today.

CREATE TABLE product (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    price numeric NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE customer (id integer PRIMARY KEY, branch integer, name text, email text, password_hash text, remark text);
CREATE TABLE orders (id integer PRIMARY KEY, customer_id integer REFERENCES customer, status text, extras jsonb);
CREATE TABLE order_line (
    order_id integer REFERENCES orders ON DELETE CASCADE,
    position integer,
    weight float8,
    label bytea,
    PRIMARY KEY (order_id, position)
);
CREATE TABLE refund (order_id integer PRIMARY KEY, reason text, goods_returned boolean);
CREATE TABLE notice (id integer PRIMARY KEY, words text);
CREATE TABLE payroll (salary integer);
ALTER TABLE payroll OWNER TO alice;  -- only its owner's agent can add a column
CREATE VIEW branch_size AS SELECT branch, count(*) FROM customer GROUP BY branch;

CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.updated_at := now(); RETURN NEW; END';
CREATE TRIGGER product_stamp BEFORE UPDATE ON product FOR EACH ROW EXECUTE FUNCTION stamp();

CREATE FUNCTION with_tax(price numeric) RETURNS numeric LANGUAGE sql IMMUTABLE RETURN price * 1.2;

CREATE FUNCTION check_refund(order_id integer, goods_returned boolean) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE refund SET goods_returned = check_refund.goods_returned WHERE refund.order_id = check_refund.order_id;
END;

CREATE FUNCTION refund_order(order_id integer, reason text) RETURNS void LANGUAGE plpgsql SET search_path = public AS $$
BEGIN
    INSERT INTO refund VALUES (order_id, reason);
    PERFORM countersign.open_task('alice', 'Check order ' || order_id, 'check_refund',
                                  jsonb_build_object('order_id', order_id));
END $$;

INSERT INTO product (name, price) VALUES ('Assam', 6.50), ('Sencha', 8.00), ('Rooibos', 5.20), ('Teapot', 34), ('Cup', 4);
INSERT INTO customer VALUES (1, 1, 'Ann', 'ann@example.com', 'x', 'Late payer'), (2, 2, 'Ben', 'ben@example.com', 'y', NULL),
                            (3, 1, 'Cleo', 'cleo@example.com', 'z', NULL);
INSERT INTO orders SELECT n, 1, 'open', '{"gift": [1.10, null]}' FROM generate_series(1, 6) AS n;
INSERT INTO order_line SELECT id, n, 0.1::float8 * 3 * n, '\x00ff' FROM orders, generate_series(1, 2) AS n;
INSERT INTO notice VALUES (1, 'Open');
