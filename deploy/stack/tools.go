package stack

import (
	"context"
	"path/filepath"
)

// Tool is a program from conda-forge that checks the deployment's files.
type Tool struct{ program, condaPackage, version string }

// The tools that tests run.
var (
	Helm          = Tool{"helm", "kubernetes-helm", "4.2.0"}
	DockerCompose = Tool{"docker-compose", "docker-compose", "5.5.1"}
	prometheus    = Tool{"prometheus", "prometheus", "2.34.0"}
)

// Install gives the program's path in the cache.
func (t Tool) Install(ctx context.Context) (string, error) {
	prefix, err := install(ctx, t.condaPackage+"-"+t.version, func(ctx context.Context, in installation) error {
		return in.conda(ctx, t.condaPackage+"=="+t.version)
	})
	return filepath.Join(prefix, "bin", t.program), err
}

// FindChromium gives the path of a browser that the system has.
func FindChromium() (string, error) {
	return findTool("Chromium (apt install chromium, or brew install chromium)", "chromium", "chromium-browser",
		"google-chrome")
}
