// Package blame says which server an error came from.
package blame

import "fmt"

// On puts the server's name before an error. A nil error stays nil.
func On(server string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", server, err)
}
