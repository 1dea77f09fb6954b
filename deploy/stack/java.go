package stack

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

var (
	javaHomeProperty    = regexp.MustCompile(`java\.home = (.+)`)
	javaVersionProperty = regexp.MustCompile(`java\.specification\.version = (\d+)`)
)

// findJava returns the real path of the java on PATH, which may be a shim.
func findJava(ctx context.Context) (string, error) {
	const wanted = "Java 17 or later (apt install default-jre-headless, or brew install openjdk)"
	java, err := findTool(wanted, "java")
	if err != nil {
		return "", err
	}
	properties, _ := exec.CommandContext(ctx, java, "-XshowSettings:properties", "-version").CombinedOutput()
	home, version := javaHomeProperty.FindSubmatch(properties), javaVersionProperty.FindSubmatch(properties)
	if home != nil && version != nil {
		if major, _ := strconv.Atoi(string(version[1])); major >= 17 {
			return filepath.Join(string(home[1]), "bin", "java"), nil
		}
	}
	return "", fmt.Errorf("%s is too old or does not run\ninstall %s", java, wanted)
}

// lightJVM suits a server that lives for a few tests, and would spend more on preparing its code than on running it.
func lightJVM() []string {
	return []string{
		"-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:+UnlockDiagnosticVMOptions",
		"-XX:-BytecodeVerificationRemote", "-XX:-AlwaysPreTouch",
	}
}
