package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

var postgresVersions = map[int]string{14: "14.23", 15: "15.18", 16: "16.14", 17: "17.10", 18: "18.6"}

const (
	superuser         = "postgres"
	superuserPassword = "postgres"
)

type postgresBuild struct {
	name  string
	major int
	bin   string
	// template is a new data directory. Copying it is many times faster than initdb.
	template string
	// env is added to the server's environment.
	env []string
}

func installPostgres(ctx context.Context, options PostgresOptions) (postgresBuild, error) {
	choice, variant := cmp.Or(options.Version, os.Getenv("SHARDSTREAM_POSTGRES_VERSION"), "18"), ""
	if options.Extensions {
		choice, variant = extensionsMajor, "-with-extensions"
	}
	major, _ := strconv.Atoi(choice)
	version, ok := postgresVersions[major]
	if !ok {
		return postgresBuild{},
			fmt.Errorf("SHARDSTREAM_POSTGRES_VERSION is %q\nset it to a major version from 14 to 18", choice)
	}
	name := "postgresql-" + version + variant
	prefix, err := install(ctx, name, func(ctx context.Context, in installation) error {
		if err := in.conda(ctx, "postgresql=="+version); err != nil {
			return err
		}
		if options.Extensions {
			if err := in.addExtensions(ctx); err != nil {
				return err
			}
		}
		return initTemplate(ctx, in.dir)
	})
	return postgresBuild{
		name:     name,
		major:    major,
		bin:      filepath.Join(prefix, "bin"),
		template: filepath.Join(prefix, "template", "data"),
	}, err
}

func initTemplate(ctx context.Context, prefix string) error {
	dir := filepath.Join(prefix, "template")
	passwordFile := filepath.Join(dir, "password")
	if err := errors.Join(makePublicFolder(dir), writePublicFile(passwordFile, superuserPassword),
		giveToServerAccount(dir)); err != nil {
		return err
	}
	return runAsServerAccount(ctx, dir, filepath.Join(prefix, "bin", "initdb"), "--pgdata=data", "--no-sync",
		"--username="+superuser, "--pwfile="+passwordFile, "--auth=scram-sha-256", "--encoding=UTF8",
		"--locale="+utf8Locale)
}

// installLocales compiles locales into the cache, and returns the environment in which a server finds them.
func installLocales(ctx context.Context, names []string) (env []string, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	folders := make([]string, len(names))
	for i, name := range names {
		folders[i], err = install(ctx, "locale-"+name, func(ctx context.Context, in installation) error {
			localedef, err := findTool("the locales' sources (apt install locales)", "localedef")
			if err := errors.Join(err, makePublicFolder(in.dir)); err != nil {
				return err
			}
			return in.run(ctx, localedef, "-i", name, "-f", "UTF-8", filepath.Join(in.dir, name+".UTF-8"))
		})
		if err != nil {
			return nil, err
		}
	}
	return []string{"LOCPATH=" + strings.Join(folders, ":")}, nil
}
