package capture

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// The caller reuses the data of a marker's action as soon as the wait returns.
func TestAWaitForAMarkerDoesNotEndWhileItsActionRuns(t *testing.T) {
	for name, commitErr := range map[string]error{"cancelled": nil, "its commit's answer is lost": errors.New("lost")} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &stream{session: &session{}}
				ctx, cancel := context.WithCancel(t.Context())
				started, release, returned := make(chan struct{}), make(chan struct{}), make(chan error, 1)
				action := func(*stream) error {
					close(started)
					<-release
					return ctx.Err()
				}
				go func() {
					_, err := s.awaitMarker(ctx, action, func(nonce string) error {
						go s.reachMarker(nonce)
						<-started
						cancel()
						return commitErr
					})
					returned <- err
				}()
				synctest.Wait()
				early := len(returned)
				close(release)
				require.Zero(t, early)
				require.Error(t, <-returned)
			})
		})
	}
}
