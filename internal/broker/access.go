package broker

import (
	"context"

	"github.com/segmentio/kafka-go"
)

// FindGroup fails if the ACLs keep this client out of a consumer group. It does not join.
func (c *Client) FindGroup(ctx context.Context, group string) error {
	res, err := c.admin.FindCoordinator(ctx, &kafka.FindCoordinatorRequest{Key: group})
	if err == nil {
		err = res.Error
	}
	if err != nil {
		return c.failed("group "+group, err)
	}
	return nil
}
