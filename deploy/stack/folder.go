package stack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// folder is one server's place in a stack. The server account owns only the
// work folder inside it, and so cannot change the record of which process to signal.
type folder struct {
	dir      string
	Software string // with its version, since data does not carry over to another
	Ports    []int
}

// launchRecord is the process that last ran in a folder.
type launchRecord struct {
	process
	// Abort, if set, is a signal that ends the server at once but lets it free
	// what SIGKILL would leak.
	Abort syscall.Signal
}

const (
	folderFile = "server.json"
	launchFile = "process.json"
)

// work is a path in the part of the folder that the server writes.
func (f folder) work(names ...string) string {
	return filepath.Join(append([]string{f.dir, "work"}, names...)...)
}

// openFolder returns the named folder with its ports. One that does not exist,
// or whose creation was cut short, gets new ports and an empty work folder,
// and counts as new until commit.
func (s *Stack) openFolder(name, software string, portCount int) (f folder, isNew bool, err error) {
	f.dir = filepath.Join(s.dir, name)
	if readJSON(filepath.Join(f.dir, folderFile), &f) == nil {
		if f.Software != software {
			return f, false, fmt.Errorf("%s holds data of %s, not of %s\nrun make down to delete it",
				name, f.Software, software)
		}
		return f, false, nil
	}
	f.Software = software
	if err := discard(f.dir); err != nil {
		return f, true, err
	}
	if f.Ports, err = reservePorts(portCount); err != nil {
		return f, true, err
	}
	return f, true, errors.Join(makePublicFolder(f.dir), makePublicFolder(f.work()), giveToServerAccount(f.work()))
}

func (f folder) commit() error { return writeJSON(filepath.Join(f.dir, folderFile), f) }

// createOnce is openFolder, create and commit for a server of one process.
func (s *Stack) createOnce(name, software string, portCount int, create func(folder) error) (folder, error) {
	f, isNew, err := s.openFolder(name, software, portCount)
	if err != nil || !isNew {
		return f, err
	}
	if err := create(f); err != nil {
		return f, fmt.Errorf("create %s: %w", name, err)
	}
	return f, f.commit()
}

// lastLaunch is the zero record, which is never alive, if nothing ran in dir.
func lastLaunch(dir string) launchRecord {
	var record launchRecord
	if readJSON(filepath.Join(dir, launchFile), &record) != nil {
		return launchRecord{}
	}
	return record
}

// discard ends the server in dir, if there is one, and deletes dir.
func discard(dir string) error {
	record := lastLaunch(dir)
	if record.Abort != 0 {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = record.endTree(ctx, record.Abort) // what is left is killed next
	}
	if err := record.killTree(); err != nil {
		return fmt.Errorf("end %s: %w", filepath.Base(dir), err)
	}
	return os.RemoveAll(dir)
}

func readJSON(path string, value any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, value)
}

func writeJSON(path string, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writePublicFile(path, string(content))
}
