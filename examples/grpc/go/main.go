// Talk to an agent over gRPC, with the official Go SDK: `go run . AGENT TEXT [ANSWER...]`, after `go mod tidy`.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func show(parts a2a.ContentParts) {
	for _, part := range parts {
		if part.Data() == nil {
			fmt.Println(strings.TrimRight(part.Text(), "\n "))
		} else if text, err := json.Marshal(part.Data()); err == nil {
			fmt.Println(string(text))
		}
	}
}

// takeTurn sends one message and shows what comes back. It returns the task's id and its state.
func takeTurn(ctx context.Context, gateway *a2aclient.Client, text string, id a2a.TaskID) (a2a.TaskID, a2a.TaskState) {
	message := a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text))
	message.TaskID = id
	state := a2a.TaskStateCompleted // an agent may answer with a message, and no task
	note := func(status a2a.TaskStatus) {
		state = status.State
		if status.Message != nil {
			show(status.Message.Parts)
		}
	}
	for event, err := range gateway.SendStreamingMessage(ctx, &a2a.SendMessageRequest{Message: message}) {
		if err != nil {
			log.Fatal(err)
		}
		switch event := event.(type) {
		case *a2a.Task: // always first, with all that the task has so far
			if id == "" {
				for _, artifact := range event.Artifacts {
					show(artifact.Parts)
				}
			}
			id = event.ID
			note(event.Status)
		case *a2a.TaskStatusUpdateEvent:
			note(event.Status)
		case *a2a.TaskArtifactUpdateEvent:
			show(event.Artifact.Parts)
		case *a2a.Message:
			show(event.Parts)
		}
	}
	return id, state
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("Usage: go run . AGENT TEXT [ANSWER...]")
	}
	ctx := context.Background()
	if key := os.Getenv("A2A_GATEWAY_API_KEY"); key != "" {
		ctx = a2aclient.AttachServiceParams(ctx, a2aclient.ServiceParams{"authorization": {"Bearer " + key}})
	}
	endpoint := a2a.NewAgentInterface(cmp.Or(os.Getenv("GATEWAY_GRPC"), "127.0.0.1:50051"), a2a.TransportProtocolGRPC)
	endpoint.Tenant = os.Args[1]
	plaintext := a2agrpc.WithGRPCTransport(grpc.WithTransportCredentials(insecure.NewCredentials()))
	gateway, err := a2aclient.NewFromEndpoints(ctx, []*a2a.AgentInterface{endpoint}, plaintext)
	if err != nil {
		log.Fatal(err)
	}
	defer gateway.Destroy()

	id, state := takeTurn(ctx, gateway, os.Args[2], "")
	for _, answer := range os.Args[3:] {
		if state == a2a.TaskStateInputRequired {
			id, state = takeTurn(ctx, gateway, answer, id)
		}
	}
	fmt.Println(state)
}
