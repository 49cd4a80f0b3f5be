package shop

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Pause stands for the container that holds the network of the orders group.
const Pause = "nomad_init"

var (
	containerName = regexp.MustCompile(`^/(.+)[-_][0-9a-f-]{36}$`)
	taskName      = regexp.MustCompile(`(?:^|\x00)NOMAD_TASK_NAME=([^\x00]+)`)
	firstProcess  = regexp.MustCompile(`(?m)^NSpid:.*\t1$`)
)

// Containers returns the ID of each running container, by the name of its task.
func (s *Shop) Containers(ctx context.Context) (map[string]string, error) {
	containers, err := s.Docker.running(ctx)
	ids := map[string]string{}
	for _, c := range containers {
		name := containerName.ReplaceAllString(c.Names[0], "$1")
		ids[name] += c.ID // two of one task equal neither
	}
	return ids, err
}

// Processes returns the PID of each running exec task, by its name.
func (s *Shop) Processes() map[string]string {
	pids := map[string]string{}
	for _, pid := range s.Node.Processes() {
		environ, _ := os.ReadFile(procFile(pid, "environ")) // it may just have exited
		status, _ := os.ReadFile(procFile(pid, "status"))
		name := taskName.FindSubmatch(environ)
		if name != nil && firstProcess.Match(status) && !strings.Contains(string(environ), s.Docker.dockerd.OwnerEnv()) {
			pids[string(name[1])] += strconv.Itoa(pid)
		}
	}
	return pids
}

var customer = http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// Ask runs one of www/cgi-bin in the task behind a service, through haproxy.
func (s *Shop) Ask(ctx context.Context, service, script string) (string, error) {
	return get(ctx, "http://"+address+":8080/cgi-bin/"+script+"?"+service)
}

// AskMonitor returns the secret that the system job has. It is not behind
// haproxy, so that its end restarts nothing else.
func (s *Shop) AskMonitor(ctx context.Context) (string, error) {
	return get(ctx, "http://"+address+":9100/cgi-bin/secret")
}

func get(ctx context.Context, url string) (string, error) {
	answer, err := call(ctx, &customer, http.MethodGet, url, nil)
	return strings.TrimSpace(string(answer)), err
}

func call(ctx context.Context, client *http.Client, method, url string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s: %s: %q", url, response.Status, answer)
	}
	return answer, err
}
