package schema

import "bytes"

// Postgres stores money as a whole number of a currency's smallest units, and the session's lc_monetary says where the
// decimal point goes. The pipeline's sessions all use the C locale, which prints 1,500 yen as $15.00. So the amounts of
// a currency that does not have two decimals are rescaled, and published as plain numbers.

// CentDigits is the number of decimals that the C locale prints money with.
const CentDigits = 2

// IsMoney tells whether the type is money, or an array of it.
func (t Type) IsMoney() bool { return t.Name == "money" }

// MoneyDigits is the number of decimals of a money type's currency.
func (t Type) MoneyDigits() int {
	if !t.IsRescaled() {
		return CentDigits
	}
	return int(t.Modifier)
}

// WithMoneyDigits returns the type as it is on a shard whose currency has some number of decimals.
func (t Type) WithMoneyDigits(digits int) Type {
	if t.IsMoney() && digits != CentDigits {
		t.Modifier = int32(digits)
	}
	return t
}

// IsRescaled tells whether the type is money of a currency that does not have two decimals.
func (t Type) IsRescaled() bool { return t.IsMoney() && t.Modifier >= 0 }

// Rescale returns the published text of a value that Postgres has printed in the C locale. It leaves published text as
// it is, and never writes to its argument.
func (t Type) Rescale(text []byte) []byte {
	if !t.IsRescaled() || !bytes.ContainsRune(text, '$') {
		return text
	}
	rescaled := make([]byte, 0, len(text))
	for {
		before, after, found := bytes.Cut(text, []byte("$"))
		// An array has quotes only around the amounts that have a comma.
		rescaled = append(rescaled, bytes.ReplaceAll(before, []byte(`"`), nil)...)
		if !found {
			return rescaled
		}
		end := min(len(after), bytes.IndexByte(after, '.')+1+CentDigits)
		rescaled, text = appendAmount(rescaled, after[:end], t.MoneyDigits()), after[end:]
	}
}

// appendAmount appends the digits of an amount, with the point before the last few.
func appendAmount(dst, amount []byte, decimals int) []byte {
	var space [32]byte
	digits := space[:0]
	for _, c := range amount {
		if isDigit(c) && (c != '0' || len(digits) > 0) {
			digits = append(digits, c)
		}
	}
	for place := max(len(digits), decimals+1); place > 0; place-- {
		if place == decimals {
			dst = append(dst, '.')
		}
		if place > len(digits) {
			dst = append(dst, '0')
		} else {
			dst = append(dst, digits[len(digits)-place])
		}
	}
	return dst
}

// Rescale replaces the money values of a row that Postgres has printed by their published text.
func (t *Table) Rescale(row Tuple) {
	for _, i := range t.rescaled {
		row[i] = t.Columns[i].Type.Rescale(row[i])
	}
}
