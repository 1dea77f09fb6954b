package rig

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/shardstream/shardstream/internal/lists"
	"github.com/shardstream/shardstream/internal/selection"
)

// selecting gives the table as a target with a filter and a mask should hold it.
func (t table) selecting(where selection.Where, mask selection.Mask, key string) table {
	t.where, t.mask, t.maskKey = where, mask, key
	return t
}

// whereSQL is the table's filter, as a condition on a part's columns.
func (t table) whereSQL(p part) string {
	conditions := []string{"true"}
	for name, c := range t.where {
		column := quoted(p.find(name))
		among := func(values selection.Values) string {
			return "(" + lists.Join(values, " OR ", func(value *string) string {
				if value == nil {
					return column + " IS NULL"
				}
				return column + " = " + literal(*value)
			}) + ")"
		}
		if c.In != nil {
			conditions = append(conditions, among(c.In))
		}
		if c.Not != nil {
			conditions = append(conditions, "NOT "+among(c.Not))
		}
		for operator, bound := range map[string]*string{">": c.Gt, ">=": c.Gte, "<": c.Lt, "<=": c.Lte} {
			if bound != nil {
				conditions = append(conditions, column+operator+literal(*bound))
			}
		}
	}
	return strings.Join(conditions, " AND ")
}

// applyMask hashes only columns that hold text.
func (t table) applyMask(p part, row Row) {
	for name, treatment := range t.mask {
		text, given := row[p.find(name)].(string)
		delete(row, p.find(name))
		if treatment == "hash" && given {
			if p.typeOf(name) == "citext" {
				text = strings.ToLower(text)
			}
			hash := hmac.New(sha256.New, []byte(t.maskKey))
			hash.Write([]byte(text))
			row[p.find(name)] = fmt.Sprintf("%x", hash.Sum(nil))
		}
	}
}
