// An agent on the Go SDK, on all three bindings, that wants the bearer token AGENT_KEY: agent HTTP_PORT GRPC_PORT
package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"google.golang.org/grpc"
)

var turns sync.Map

// play follows the script in tests/interop/model.py.
func play(ctx context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if task.StoredTask == nil && !yield(a2a.NewSubmittedTask(task, task.Message), nil) {
			return
		}
		emit := func(events ...a2a.Event) bool {
			return !slices.ContainsFunc(events, func(event a2a.Event) bool { return !yield(event, nil) })
		}
		if !emit(a2a.NewStatusUpdateEvent(task, a2a.TaskStateWorking, nil)) {
			return
		}
		counter, _ := turns.LoadOrStore(task.ContextID, new(atomic.Int32))
		turn, parts := counter.(*atomic.Int32).Add(1), task.Message.Parts
		completed := func() a2a.Event { return a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil) }
		switch step, gate, _ := strings.Cut(parts[0].Text(), " "); step {
		case "count", "hold":
			first := a2a.NewArtifactEvent(task, a2a.NewTextPart("one "))
			next := func(token string) a2a.Event {
				return a2a.NewArtifactUpdateEvent(task, first.Artifact.ID, a2a.NewTextPart(token))
			}
			if emit(first) && (gate == "" || pass(ctx, gate)) {
				emit(next("two "), next("three"), completed())
			}
		case "remember":
			emit(a2a.NewArtifactEvent(task, a2a.NewTextPart(fmt.Sprint("turn ", turn))), completed())
		case "ask":
			question := a2a.NewMessageForTask(a2a.MessageRoleAgent, task, a2a.NewTextPart("Which one?"))
			emit(a2a.NewStatusUpdateEvent(task, a2a.TaskStateInputRequired, question))
		case "raise":
			yield(nil, errors.New("ledger is locked"))
		case "show":
			shown := a2a.NewTextPart(base64.StdEncoding.EncodeToString(parts[1].Raw()))
			emit(a2a.NewArtifactEvent(task, shown, parts[1]), completed())
		default:
			emit(a2a.NewArtifactEvent(task, parts...), completed())
		}
	}
}

func pass(ctx context.Context, gate string) bool {
	request, _ := http.NewRequestWithContext(ctx, "GET", os.Getenv("MODEL_URL")+"/gates/"+gate, nil)
	response, err := http.DefaultClient.Do(request)
	return err == nil && response.Body.Close() == nil
}

type authenticator struct {
	a2asrv.PassthroughCallInterceptor
}

func (authenticator) Before(ctx context.Context, call *a2asrv.CallContext, _ *a2asrv.Request) (context.Context, any, error) {
	if sent, _ := call.ServiceParams().Get("authorization"); !slices.Contains(sent, "Bearer "+os.Getenv("AGENT_KEY")) {
		return ctx, nil, a2a.ErrUnauthenticated
	}
	call.User = a2asrv.NewAuthenticatedUser("caller", nil)
	return ctx, nil, nil
}

func main() {
	httpAddress, grpcAddress := "127.0.0.1:"+os.Args[1], "127.0.0.1:"+os.Args[2]
	card := &a2a.AgentCard{
		Name:        "Go",
		Description: "A scripted agent.",
		Version:     "1.0.0",
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface("http://"+httpAddress+"/rpc", a2a.TransportProtocolJSONRPC),
			a2a.NewAgentInterface("http://"+httpAddress, a2a.TransportProtocolHTTPJSON),
			a2a.NewAgentInterface(grpcAddress, a2a.TransportProtocolGRPC),
		},
		Capabilities:         a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes:    []string{"text/plain"},
		DefaultOutputModes:   []string{"text/plain"},
		Skills:               []a2a.AgentSkill{{ID: "play", Name: "Play", Description: "Plays.", Tags: []string{"test"}}},
		SecuritySchemes:      a2a.NamedSecuritySchemes{"key": a2a.HTTPAuthSecurityScheme{Scheme: "Bearer"}},
		SecurityRequirements: a2a.SecurityRequirementsOptions{{"key": {}}},
	}
	handler := a2asrv.NewHandler(a2asrv.AgentExecutorFunc(play), a2asrv.WithCallInterceptors(authenticator{}))

	listener, err := net.Listen("tcp", grpcAddress)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	a2agrpc.NewHandler(handler).RegisterWith(server)
	go server.Serve(listener)

	http.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(card))
	http.Handle("/rpc", a2asrv.NewJSONRPCHandler(handler))
	http.Handle("/", a2asrv.NewRESTHandler(handler))
	log.Fatal(http.ListenAndServe(httpAddress, nil))
}
