package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/e2e/shop"
)

const (
	merchants = 1000
	bulkRows  = 1000
)

// workload is the shape of a row's data. Change n, counted from 1, leaves "Customer n" in customer_name,
// by which it is recognised whoever has encoded it.
type workload struct {
	about          string
	shards, tables int
	veth           bool
	// shardsPerServer is 1 unless it is set. firstServer is how many of the bench's servers to pass over.
	shardsPerServer, firstServer int
	// keyOnly puts the tables on replica_identity: key.
	keyOnly bool
	// alter turns the shop's orders into the workload's table.
	alter string
	// values are the columns of row n after its merchant_id and order_id.
	values  string
	tenants int
	// transactionRows is the size of a transaction of inserts.
	// At 0, the changes are one-row updates of updatedRows rows.
	transactionRows, updatedRows int
}

func orderValues(name, note string) string {
	return `'customer' || n || '@example.com', ` + name +
		`, (ARRAY['new', 'paid', 'shipped'])[1 + n % 3], (500 + n * 37 % 30000) / 100.0, ` + note +
		`, (ARRAY['{"channel": "web", "items": 1}', '{"channel": "app", "items": 3}']::jsonb[])[1 + n % 2], now()`
}

const (
	numberedName = `'Customer ' || n`
	shortNote    = `(ARRAY['leave the parcel at the door', 'gift wrap, please', NULL,
		'call before delivery', 'fragile glass inside'])[1 + n % 5]`
)

// randomNote is hex digits that differ in every row, which compression cannot remove.
func randomNote(bytes int) string {
	return fmt.Sprintf(
		`(SELECT string_agg(encode(sha512(int8send(n * 1000 + i)), 'hex'), '') FROM generate_series(1, %d) i)`,
		bytes/128)
}

var orders = workload{
	about: "inserts of orders, 1,000 a transaction", shards: 1, tables: 1,
	values: orderValues(numberedName, shortNote), tenants: merchants, transactionRows: bulkRows,
}

func ordersBut(about string, change func(*workload)) workload {
	w := orders
	w.about = about
	change(&w)
	return w
}

var (
	oneRowUpdates = ordersBut("one-row update transactions on orders", func(w *workload) {
		w.values, w.transactionRows, w.updatedRows = orderValues(`'Nobody'`, shortNote), 0, 10_000
	})
	toastedRows = ordersBut("one-row updates of orders with an unchanged 8 kB TOAST value", func(w *workload) {
		w.values, w.transactionRows, w.updatedRows = orderValues(`'Nobody'`, randomNote(8<<10)), 0, 1000
	})
	narrowRows = ordersBut("inserts of three columns", func(w *workload) {
		w.alter = "DROP customer_email, DROP status, DROP total, DROP note, DROP attributes, DROP created_at"
		w.values = numberedName
	})
	largeRows = ordersBut("inserts of orders with a 2 kB note", func(w *workload) {
		w.alter, w.values = "ALTER note SET STORAGE PLAIN", orderValues(numberedName, randomNote(2<<10))
	})
	wideRows = ordersBut("inserts of 100 columns", func(w *workload) {
		const orderColumns = 9
		var added []string
		for i := range 100 - orderColumns {
			kind := []string{"integer", "text", "bigint"}[i%3]
			added = append(added, fmt.Sprintf("ADD c%d %s", i, kind))
			w.values += fmt.Sprintf(", (n + %d)::%s", i, kind)
		}
		w.alter = strings.Join(added, ", ")
	})
	hotTenant  = ordersBut("inserts of one merchant's orders", func(w *workload) { w.tenants = 1 })
	acrossVeth = ordersBut("inserts of orders, read across a veth pair", func(w *workload) { w.veth = true })
)

func overShards(n int) workload {
	return ordersBut(fmt.Sprintf("inserts of orders over %d shards", n), func(w *workload) { w.shards = n })
}

func overTables(n int) workload {
	return ordersBut(fmt.Sprintf("inserts of orders over %d tables", n), func(w *workload) { w.tables = n })
}

func (w workload) tableNames() []string {
	names := []string{"orders"}
	for i := 1; i < w.tables; i++ {
		names = append(names, fmt.Sprint("orders", i))
	}
	return names
}

// schema leaves out the shop's foreign keys and secondary index, which slow the loading and never reach a reader.
func (w workload) schema() []string {
	statements := []string{
		shop.Schema, "DROP TABLE order_items, merchants CASCADE", "DROP INDEX orders_by_email",
		"ALTER TABLE orders REPLICA IDENTITY FULL",
	}
	if w.alter != "" {
		statements = append(statements, "ALTER TABLE orders "+w.alter)
	}
	for _, table := range w.tableNames()[1:] {
		statements = append(statements,
			fmt.Sprintf("CREATE TABLE %s (LIKE orders INCLUDING ALL); ALTER TABLE %[1]s REPLICA IDENTITY FULL", table))
	}
	return statements
}

// insertSQL follows the table's name. Row n belongs on shard n % shards, and so do all its merchant's rows.
func (w workload) insertSQL(first, last string) string {
	return fmt.Sprintf(" SELECT 1 + n %% %d, n, %s FROM generate_series(%s::bigint, %s::bigint, %d) n",
		max(1, w.tenants/w.shards)*w.shards, w.values, first, last, w.shards)
}

// fleet is a workload's servers.
type fleet struct {
	workload
	shards []*database
	store  *database
}

// newFleet creates the tables, with only the rows that the workload updates.
func (b *bench) newFleet(ctx context.Context, w workload) (f *fleet, err error) {
	f = &fleet{workload: w}
	if f.store, err = b.newStore(ctx); err != nil {
		return nil, err
	}
	if w.veth {
		f.shards, err = b.newShardAcrossVeth(ctx)
	} else {
		f.shards, err = b.newShardsOf(ctx, w)
	}
	if err != nil {
		return nil, err
	}
	return f, f.onShards(ctx, strings.Join(w.schema(), ";\n"),
		"INSERT INTO orders"+w.insertSQL("1", fmt.Sprint(w.updatedRows)))
}

// newFilledFleet has rows from before any pipeline, and then runs some statements on each shard.
func (b *bench) newFilledFleet(ctx context.Context, w workload, rows int, statements ...string) (*fleet, error) {
	f, err := b.newFleet(ctx, w)
	if err != nil {
		return nil, err
	}
	return f, f.fill(ctx, rows, statements...)
}

func (f *fleet) fill(ctx context.Context, rows int, statements ...string) error {
	if err := f.load(ctx, rows); err != nil {
		return err
	}
	return f.onShards(ctx, append(statements, "VACUUM ANALYZE orders", "CHECKPOINT")...)
}

func (f *fleet) onShards(ctx context.Context, statements ...string) error {
	return inParallel(f.shards, func(_ int, d *database) error { return d.exec(ctx, statements...) })
}

// load commits changes 1 to count, and leaves the servers with nothing to write during the runs.
func (f *fleet) load(ctx context.Context, count int) error {
	return inParallel(f.shards, func(i int, d *database) error {
		loop := fmt.Sprintf(`FOR n IN 1..%d LOOP UPDATE orders SET customer_name = %s, total = total + 1
			WHERE merchant_id = 1 + (1 + n %% %d) %% %d AND order_id = 1 + n %% %[3]d;`,
			count, numberedName, f.updatedRows, f.tenants)
		if f.transactionRows > 0 {
			span := f.transactionRows * len(f.shards)
			loop = fmt.Sprintf(`FOR lowest IN %d..%d BY %d LOOP
				EXECUTE 'INSERT INTO ' || ('{%s}'::text[])[1 + lowest / %[3]d %% %[5]d] || $insert$%s$insert$
				USING lowest, least(%[2]d, lowest + %[3]d - 1);`,
				i+1, count, span, strings.Join(f.tableNames(), ","), f.tables, f.insertSQL("$1", "$2"))
		}
		return d.exec(ctx, `DO $$ BEGIN `+loop+` SET LOCAL synchronous_commit = off; COMMIT; END LOOP; END $$`,
			"CHECKPOINT")
	})
}
