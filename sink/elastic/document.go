package elastic

import (
	"bytes"
	"strconv"

	"github.com/shardstream/shardstream/internal/telemetry"
	"github.com/shardstream/shardstream/schema"
	"github.com/shardstream/shardstream/sink"
)

var misfitValues = telemetry.Counter("search_misfits_total",
	"Values written that the search index cannot hold as they are, by the rule applied.", "table", "rule")

// encoder turns the rows of one shape into the documents of one view.
type encoder struct {
	*schema.Projection
	// view is the view's ID.
	view   string
	fields []field
}

// field is one column of a document. place is its index in a row.
type field struct {
	name string
	// member is the name in JSON, with its colon.
	member []byte
	place  int
	typ    schema.Type
	encode encodeValue
}

func (t *Target) encoderFor(view sink.View, table *schema.Table) (*encoder, error) {
	return t.encoders.Get(view, table, func() (*encoder, error) {
		s, err := parseSpec(view)
		if err != nil {
			return nil, err
		}
		e := &encoder{Projection: s.project(table), view: view.ID()}
		for _, i := range e.Columns {
			column := table.Columns[i]
			name := fieldName(column.Name)
			e.fields = append(e.fields, field{
				name: name, member: append(schema.AppendString(nil, name), ':'), place: i, typ: column.Type,
				encode: valueEncoder(column.Type, typeOf(s.property(column))),
			})
		}
		return e, nil
	})
}

// document is scratch space for encoding one row after another.
type document struct{ misfits []misfit }

// misfit is a value that its field cannot hold as it is, with the rules that were applied to it.
type misfit struct {
	field *field
	rules rules
}

// append appends a row's document: its columns, and then the metadata object.
func (d *document) append(dst []byte, w *write) []byte {
	d.misfits = d.misfits[:0]
	dst = append(dst, '{')
	for i := range w.encoder.fields {
		f := &w.encoder.fields[i]
		var applied rules
		dst, applied = f.encode.orNull(append(dst, f.member...), w.After[f.place])
		if applied != 0 {
			d.misfits = append(d.misfits, misfit{f, applied})
		}
		dst = append(dst, ',')
	}
	dst = appendOrigin(append(dst, `"`+metadataField+`":`...), w.Change)
	if documentID(w.identity) != w.identity {
		dst = schema.AppendString(append(dst, `,"id":`...), w.identity)
	}
	if len(d.misfits) > 0 {
		dst = d.appendMisfits(dst, w.After)
	}
	return append(dst, "}}"...)
}

// appendOrigin appends the start of the metadata object, with the fields that sweeps search by. The caller closes it.
func appendOrigin(dst []byte, change *sink.Change) []byte {
	dst = schema.AppendString(append(dst, `{"shard":`...), change.Source)
	dst = append(dst, `,"key":`...)
	if key := change.Key; len(key) > 0 && len(key) <= maxIDBytes {
		dst = schema.AppendString(dst, key)
	} else {
		dst = schema.AppendString(dst, documentID(string(key)))
	}
	dst = strconv.AppendInt(append(dst, `,"partition":`...), int64(change.Partition), 10)
	return strconv.AppendInt(append(dst, `,"version":`...), change.Version, 10)
}

// appendMisfits lists the misfits' names, and keeps under "exact" the Postgres text of each value that was changed.
func (d *document) appendMisfits(dst []byte, row schema.Row) []byte {
	dst = append(dst, `,"misfits":[`...)
	for _, m := range d.misfits {
		dst = append(schema.AppendString(dst, m.field.name), ',')
	}
	dst = append(dst[:len(dst)-1], `],"exact":{`...)
	for _, m := range d.misfits {
		if m.rules&^sourceIntact != 0 {
			dst = append(schema.AppendString(append(dst, m.field.member...), m.field.typ.Text(row[m.field.place])), ',')
		}
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), '}')
}

// count adds the last document's misfits to the metric.
func (d *document) count(table string) {
	for _, m := range d.misfits {
		for rule := range m.rules.Names() {
			misfitValues.WithLabelValues(table, rule).Inc()
		}
	}
}
