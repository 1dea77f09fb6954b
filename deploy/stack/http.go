package stack

import (
	"context"
	"fmt"
	"net/http"
)

// probeHTTP passes when url answers 200.
func probeHTTP(url string) func(context.Context) error { return probeWith(http.DefaultClient, url) }

func probeWith(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
		if err != nil {
			return err
		}
		request.Close = true
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answered %s", url, response.Status)
		}
		return nil
	}
}
