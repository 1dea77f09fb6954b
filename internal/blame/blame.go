// Package blame says whose fault an error is: a server's, or that of the user who called a command.
package blame

import "fmt"

// On puts what failed, such as a server's name, before an error. A nil error stays nil.
func On(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

// Usage is a mistake in how a command was called. It makes the program exit with status 2.
type Usage string

func (u Usage) Error() string { return string(u) }

// Usagef formats a Usage.
func Usagef(format string, args ...any) error { return Usage(fmt.Sprintf(format, args...)) }
