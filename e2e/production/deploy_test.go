package production_test

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/rig"
)

const repository = "../.."

func installed(t *testing.T, tool stack.Tool) string {
	t.Helper()
	program, err := tool.Install(t.Context())
	require.NoError(t, err)
	return program
}

// output runs a program in a folder, with more environment. Its error includes the standard error.
func output(dir string, env []string, program string, args ...string) (string, error) {
	var stderr strings.Builder
	command := exec.Command(program, args...)
	command.Dir, command.Stderr = dir, &stderr
	command.Env = append(os.Environ(), env...)
	stdout, err := command.Output()
	if err != nil {
		err = errors.Join(err, errors.New(string(stdout)+stderr.String()))
	}
	return string(stdout), err
}

func mustOutput(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	stdout, err := output(dir, env, program, args...)
	require.NoError(t, err)
	return stdout
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

func TestTheComposeFileIsValidAndItsConfigurationLoads(t *testing.T) {
	t.Parallel()
	compose, dir := installed(t, stack.DockerCompose), filepath.Join(repository, "deploy/compose")
	_, err := output(dir, []string{"SHARDSTREAM_TOKEN="}, compose, "config")
	require.ErrorContains(t, err, "a long random word")

	var project struct {
		Services map[string]struct {
			Environment map[string]string
			Volumes     []struct{ Source string }
			Ports       []struct {
				HostIP string `json:"host_ip"`
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(
		mustOutput(t, dir, []string{"SHARDSTREAM_TOKEN=" + token}, compose, "config", "--format", "json")), &project))
	for name, service := range project.Services {
		for _, volume := range service.Volumes {
			require.FileExists(t, volume.Source, name)
		}
		for _, port := range service.Ports {
			require.Equal(t, "127.0.0.1", port.HostIP, name)
		}
	}
	pipeline := project.Services["shardstream"]
	var env []string
	for name, value := range pipeline.Environment {
		env = append(env, name+"="+value)
	}
	require.Contains(t, mustOutput(t, dir, env, rig.Binary, "check", "--grants", "-c", pipeline.Volumes[0].Source),
		"shard s1, shard s2")
}

type probe struct {
	HTTPGet struct{ Path, Scheme string } `yaml:"httpGet"`
}

type container struct {
	Args           []string
	LivenessProbe  probe `yaml:"livenessProbe"`
	ReadinessProbe probe `yaml:"readinessProbe"`
	Resources      struct{ Limits map[string]any }
	VolumeMounts   []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

// manifest has what the tests read of any Kubernetes object.
type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Groups   []ruleGroup
		Template struct {
			Spec struct{ Containers []container }
		}
	}
}

// render lints the chart, and gives its objects by kind/name.
func render(t *testing.T, flags ...string) map[string]manifest {
	t.Helper()
	helm, dir := installed(t, stack.Helm), filepath.Join(repository, "deploy")
	flags = append([]string{
		"helm/shardstream", "--kube-version", "1.33.0", "--set-file", "config=helm/example.yaml", "--set",
		"secretName=logins",
	}, flags...)
	mustOutput(t, dir, nil, helm, append([]string{"lint", "--strict"}, flags...)...)
	decoder := yaml.NewDecoder(
		strings.NewReader(mustOutput(t, dir, nil, helm, append([]string{"template", "shop"}, flags...)...)))
	objects := map[string]manifest{}
	for {
		var object manifest
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		objects[object.Kind+"/"+strings.TrimPrefix(object.Metadata.Name, "shop-shardstream")] = object
	}
}

// roles are those of `run --roles`. The test of completion checks this list against the binary's.
var roles = []string{"capture", "gsi", "search", "analytics", "reshard", "api"}

func TestTheChartGivesEachRoleADeploymentThatTheBinaryRuns(t *testing.T) {
	t.Parallel()
	objects := render(t)
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	r.Set("api.tokens", "[%s]", token)
	for _, role := range roles {
		require.Contains(t, objects, "Deployment/-"+role)
		pod := objects["Deployment/-"+role].Spec.Template.Spec.Containers[0]
		require.Equal(t, []string{"run", "--roles=" + role, "--listen=:8080"}, pod.Args)
		require.ElementsMatch(t, []string{"cpu", "memory"}, slices.Collect(maps.Keys(pod.Resources.Limits)))
		require.Equal(t, "/livez", pod.LivenessProbe.HTTPGet.Path)

		// Nothing is set up, and the probes must pass all the same.
		process := r.Spawn(append(pod.Args, "--listen=127.0.0.1:0")...)
		for _, probe := range []probe{pod.LivenessProbe, pod.ReadinessProbe} {
			require.Equal(t, 200, process.Request("GET", probe.HTTPGet.Path, "", "Host", "10.0.0.7:8080").Status)
		}
		process.Stop()
	}

	setup := objects["Job/-setup"].Spec.Template.Spec.Containers[0]
	require.Equal(t, []string{"setup"}, setup.Args)
	require.Equal(t, objects["ConfigMap/"].Data, objects["ConfigMap/-setup"].Data)
	for _, key := range []string{"kafka-password", "postgres-password", "api-token", "metrics-token"} {
		writeFile(r, key, "secret-"+key+"\n")
	}
	writeFile(r, "ca.pem", stack.NewAuthority().Certificate)
	rendered := strings.ReplaceAll(objects["ConfigMap/"].Data["shardstream.yaml"],
		setup.VolumeMounts[1].MountPath, r.Dir)
	require.Contains(t, r.Must("check", "--grants", "-c", writeFile(r, "rendered.yaml", rendered)),
		"'User:shardstream'")
}

func TestTheChartsOptionsLeaveOutRolesAndAddMonitoring(t *testing.T) {
	t.Parallel()
	objects := render(t, "--set", "roles.search.replicas=0,setup.enabled=false,https=true",
		"--set", "monitoring.podMonitor=true,monitoring.runbook=https://wiki.example/runbook",
		"--set-file", "monitoring.alerts=monitoring/alerts.yml,monitoring.dashboard=monitoring/dashboard.json")
	require.NotContains(t, objects, "Deployment/-search")
	require.NotContains(t, objects, "Job/-setup")
	require.Contains(t, objects, "PodMonitor/")
	require.Equal(t, "HTTPS", objects["Deployment/-api"].Spec.Template.Spec.Containers[0].ReadinessProbe.HTTPGet.Scheme)
	require.Equal(t, "https://wiki.example/runbook#capture-has-stopped",
		objects["PrometheusRule/"].Spec.Groups[0].Rules[0].Annotations["runbook_url"])
	require.JSONEq(t, readFile(t, repository, "deploy/monitoring/dashboard.json"),
		objects["ConfigMap/-dashboard"].Data["shardstream.json"])

	helm, chart := installed(t, stack.Helm), filepath.Join(repository, "deploy/helm/shardstream")
	_, err := output(chart, nil, helm, "template", ".", "--kube-version", "1.33.0")
	require.ErrorContains(t, err, "--set-file config=")
	_, err = output(chart, nil, helm, "template", ".", "--kube-version", "1.33.0", "--set",
		"config=x,roles.serach.replicas=1")
	require.ErrorContains(t, err, "serach")
}

func TestTheImagesBuildContextHoldsEveryPackageOfTheBinary(t *testing.T) {
	t.Parallel()
	kept := strings.Split(readFile(t, repository, "deploy/Dockerfile.dockerignore"), "\n")
	const ours = `{{with .Module}}{{if .Main}}{{slice $.ImportPath (len .Path)}}{{end}}{{end}}`
	packages := strings.Fields(mustOutput(t, repository, nil, "go", "list", "-deps", "-f", ours, "./cmd/shardstream"))
	isStatusPage := func(path string) bool { return filepath.Base(path) == "page" }
	require.True(t, slices.ContainsFunc(packages, isStatusPage), packages)
	for _, path := range packages {
		require.Contains(t, kept, "!"+strings.Split(path, "/")[1])
	}
}

func TestTheShellCompletesNamesFromTheConfiguration(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Stores: 1})
	for line, offered := range map[string]string{
		"lookup ":                 "merchants_by_email\norders_by_email\n",
		"lookup orders_by_email ": "",
		"verify --table ":         "merchants\norder_items\norders\n",
		"backfill --shard ":       "s1\ns2\n",
		"shard pause ":            "s1\ns2\n",
		"rebuild ":                "gsi\n",
		"run --roles ":            strings.Join(roles, "\n") + "\n",
	} {
		require.Equal(t, offered+":4\n", r.Must(append([]string{"__complete"}, strings.Split(line, " ")...)...), line)
	}
}
