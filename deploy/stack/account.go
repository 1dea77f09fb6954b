package stack

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// nobody is the id of the server account. Postgres and the search engines
// refuse to run as root, and this id needs no user to be created.
const nobody = 65534

// serverAccount is nil, the current user, for everyone but root.
func serverAccount() *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

func giveToServerAccount(dir string) error {
	if serverAccount() == nil {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	})
}

func becomeServerAccount() error {
	if serverAccount() == nil {
		return nil
	}
	return errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody))
}
