CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, paid INTEGER, refunded INTEGER);
CREATE TABLE IF NOT EXISTS turns (run_id TEXT PRIMARY KEY, customer TEXT, question TEXT, asked TEXT, reply TEXT, pending TEXT);

INSERT OR IGNORE INTO orders VALUES
    (1, 'customer-1', 'kettle', 4200, 0),
    (2, 'customer-1', 'teapot', 1800, 0),
    (3, 'customer-2', 'desk lamp', 2500, 0);
