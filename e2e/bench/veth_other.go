//go:build !linux

package main

import (
	"context"
	"fmt"
)

func (*bench) newShardAcrossVeth(context.Context) ([]*database, error) {
	return nil, fmt.Errorf("%w: a veth pair needs Linux", errSkipped)
}
