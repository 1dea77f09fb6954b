package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

const (
	openSearchVersion    = "3.5.0"
	elasticsearchVersion = "8.19.7"
)

// Search is one node of OpenSearch or Elasticsearch, without authentication.
type Search struct {
	*Server
	// Engine is "opensearch" or "elasticsearch".
	Engine string
}

// searchBuild holds what differs between the two engines.
type searchBuild struct {
	engine     string
	version    string
	envPrefix  string
	home       string
	javaHome   string
	jvmOptions []string
	settings   map[string]string
}

// SearchOptions apply when a node is created.
type SearchOptions struct {
	// Fast trades a slower start for throughput: the JVM runs as it does in production.
	Fast bool
}

func (o SearchOptions) jvm() []string {
	if o.Fast {
		return []string{"-XX:+UseG1GC"}
	}
	return lightJVM()
}

// StartSearch starts the named node, installing and creating it if needed.
func (s *Stack) StartSearch(ctx context.Context, name string, options SearchOptions) (*Search, error) {
	build, err := installSearch(ctx, options)
	if err != nil {
		return nil, err
	}
	f, err := s.createOnce(name, build.engine+"-"+build.version, 2, build.configure)
	if err != nil {
		return nil, err
	}
	search := &Search{Engine: build.engine, Server: build.server(f)}
	search.probe = probeHTTP(search.URL() + "/_cluster/health?wait_for_status=yellow&timeout=1s")
	return search, search.Start(ctx)
}

func (b searchBuild) server(f folder) *Server {
	return &Server{
		folder: f,
		argv:   []string{filepath.Join(b.home, "bin", b.engine)},
		env: []string{
			b.envPrefix + "_JAVA_HOME=" + b.javaHome,
			b.envPrefix + "_PATH_CONF=" + f.work("config"),
			b.envPrefix + "_TMPDIR=" + f.work("tmp"),
		},
		unprivileged: true,
		stopSignal:   syscall.SIGTERM,
	}
}

// URL is the address of the HTTP API.
func (s *Search) URL() string { return "http://" + s.Addr() }

func installSearch(ctx context.Context, options SearchOptions) (searchBuild, error) {
	switch choice := os.Getenv("SHARDSTREAM_SEARCH"); choice {
	case "", "opensearch":
		return installOpenSearch(ctx, options)
	case "elasticsearch":
		return installElasticsearch(ctx, options)
	default:
		return searchBuild{}, fmt.Errorf("SHARDSTREAM_SEARCH is %q\nset it to opensearch or elasticsearch", choice)
	}
}

func installOpenSearch(ctx context.Context, options SearchOptions) (searchBuild, error) {
	const home = "libexec/opensearch"
	prefix, err := install(ctx, "opensearch-"+openSearchVersion, func(ctx context.Context, in installation) error {
		if err := in.conda(ctx, "opensearch=="+openSearchVersion); err != nil {
			return err
		}
		return makePublicFolder(filepath.Join(in.dir, home, "plugins")) // missing from the package
	})
	agent := "-javaagent:agent/opensearch-agent.jar"
	if !options.Fast {
		// The agent confines plugins, of which there are none, at the price of a third of the CPU.
		// The server only needs its classes. If their jar is missing, the server says so as it starts.
		jars, _ := filepath.Glob(filepath.Join(prefix, home, "agent", "opensearch-agent-bootstrap-*.jar"))
		agent = "-Xbootclasspath/a:" + strings.Join(jars, ":")
	}
	return searchBuild{
		engine:     "opensearch",
		version:    openSearchVersion,
		envPrefix:  "OPENSEARCH",
		home:       filepath.Join(prefix, home),
		javaHome:   filepath.Join(prefix, "lib", "jvm"),
		jvmOptions: append(options.jvm(), agent),
	}, err
}

// installElasticsearch installs Elastic's test distribution: the real server, with few modules.
func installElasticsearch(ctx context.Context, options SearchOptions) (searchBuild, error) {
	java, err := findJava(ctx)
	if err != nil {
		return searchBuild{}, err
	}
	const name = "elasticsearch-" + elasticsearchVersion
	dir, err := install(ctx, name, func(ctx context.Context, in installation) error {
		return in.maven(ctx, "unpack",
			"-Dartifact=org.elasticsearch.distribution.integ-test-zip:elasticsearch:"+elasticsearchVersion+":zip",
			"-DoutputDirectory="+in.dir, "-DmarkersDirectory="+in.dir)
	})
	return searchBuild{
		engine:     "elasticsearch",
		version:    elasticsearchVersion,
		envPrefix:  "ES",
		home:       filepath.Join(dir, name),
		javaHome:   filepath.Dir(filepath.Dir(java)),
		jvmOptions: options.jvm(),
		settings:   map[string]string{"xpack.security.enabled": "false"},
	}, err
}

const searchLogging = `appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{ISO8601} %-5p %c{1} %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
`

func (b searchBuild) configure(f folder) error {
	settings := overlay(map[string]string{
		"discovery.type": "single-node",
		"network.host":   loopback,
		"http.port":      strconv.Itoa(f.Ports[0]),
		"transport.port": strconv.Itoa(f.Ports[1]),
		"path.data":      f.work("data"),
		"path.logs":      f.work("logs"),
		"path.repo":      f.work("snapshots"),
		// A developer's nearly full disk would make every index read-only.
		"cluster.routing.allocation.disk.threshold_enabled": "false",
		// Garbage that a small heap has yet to collect would pass for a lack of memory.
		"indices.breaker.total.use_real_memory": "false",
	}, b.settings)
	jvmOptions := append([]string{
		"-Xms768m", "-Xmx768m", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + f.work("tmp"),
	}, b.jvmOptions...)
	return errors.Join(
		makePublicFolder(f.work("config")),
		makePublicFolder(f.work("tmp")),
		makePublicFolder(f.work("logs")),
		writeSettings(f.work("config", b.engine+".yml"), settings, func(name, value string) string {
			return name + ": " + strconv.Quote(value)
		}),
		writePublicFile(f.work("config", "jvm.options"), strings.Join(jvmOptions, "\n")),
		writePublicFile(f.work("config", "log4j2.properties"), searchLogging),
		giveToServerAccount(f.work()),
	)
}
