package stack

import (
	"fmt"
	"os"
	"path/filepath"
)

// cacheRoot is outside the checkout and, for root, outside its home: the
// account that runs the servers may be able to read neither.
func cacheRoot() (string, error) {
	if dir := os.Getenv("SHARDSTREAM_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	if os.Geteuid() == 0 {
		return "/var/cache/shardstream", nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "shardstream"), err
}

// cacheFolder creates a folder in the cache.
func cacheFolder(names ...string) (string, error) {
	dir, err := cacheRoot()
	if err == nil {
		err = makePublicFolder(dir)
	}
	for _, name := range names {
		if err == nil {
			dir = filepath.Join(dir, name)
			err = makePublicFolder(dir)
		}
	}
	if err != nil {
		return "", fmt.Errorf("prepare the cache: %w\nset SHARDSTREAM_CACHE to a folder that you can write", err)
	}
	return dir, nil
}

// makePublicFolder creates a folder that the server account can enter, whatever the umask.
func makePublicFolder(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// writePublicFile replaces a file in one step with one that the server account can read.
func writePublicFile(path, content string) error {
	draft := path + ".new"
	if err := os.WriteFile(draft, []byte(content), 0o644); err != nil {
		return err
	}
	if err := os.Chmod(draft, 0o644); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
