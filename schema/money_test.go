package schema_test

import (
	"math/big"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/schema"
)

func money(digits int) schema.Type {
	return schema.Type{Name: "money", Modifier: -1}.WithMoneyDigits(digits)
}

func TestMoneyIsRescaledUnlessItsCurrencyHasCents(t *testing.T) {
	for _, c := range []struct {
		digits             int
		printed, published string
	}{
		{0, "$15.00", "1500"},
		{0, "$0.00", "0"},
		{3, "-$0.07", "-0.007"},
		{2, "$1,500.00", "$1,500.00"},
		{0, `[0:1][1:2]={{"-$1,000.01",NULL},{$0.10,"$1,000.00"}}`, "[0:1][1:2]={{-100001,NULL},{10,100000}}"},
		{3, "{}", "{}"},
	} {
		require.Equal(t, c.published, string(money(c.digits).Rescale([]byte(c.printed))))
		require.Equal(t, c.published, string(money(c.digits).Rescale([]byte(c.published))))
	}
	require.Nil(t, money(0).Rescale(nil))
}

func FuzzRescaledMoneyKeepsItsUnits(f *testing.F) {
	f.Add(int64(-1<<63), uint8(3), []byte(`{"$1,`))
	f.Add(int64(5), uint8(0), []byte("$.$"))
	f.Fuzz(func(t *testing.T, units int64, choice uint8, junk []byte) {
		digits := []int{0, 1, 3, 4}[choice%4]
		money(digits).Rescale(junk)
		dollars, cents := new(big.Int).QuoRem(new(big.Int).Abs(big.NewInt(units)), big.NewInt(100), new(big.Int))
		printed := "$" + humanize.BigComma(dollars) + "." + cents.Add(cents, big.NewInt(100)).String()[1:]
		if units < 0 {
			printed = "-" + printed
		}
		amount := big.NewRat(units, []int64{1, 10, 100, 1000, 10000}[digits])
		require.Equal(t, amount.FloatString(digits), string(money(digits).Rescale([]byte(printed))))
	})
}
