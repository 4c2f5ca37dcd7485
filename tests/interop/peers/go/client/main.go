// A client on the Go SDK, which serves the calls that tests/interop/clients.py describes: client PORT
package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

type call struct {
	URL, Binding, Key, Op, Text, Context string
	CardPath                             string `json:"card_path"`
	Task                                 a2a.TaskID
	File                                 []byte
	Data                                 map[string]any
}

// Get gives the key for whichever scheme the card asks for.
func (c call) Get(context.Context, a2aclient.SessionID, a2a.SecuritySchemeName) (a2aclient.AuthCredential, error) {
	return a2aclient.AuthCredential(c.Key), nil
}

func (c call) request() *a2a.SendMessageRequest {
	message := a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(c.Text))
	message.TaskID, message.ContextID = c.Task, c.Context
	if c.Data != nil {
		message.Parts[0] = a2a.NewDataPart(c.Data)
	}
	if c.File != nil {
		message.Parts = append(message.Parts, &a2a.Part{Content: a2a.Raw(c.File), MediaType: "image/png"})
	}
	return &a2a.SendMessageRequest{Message: message, Config: &a2a.SendMessageConfig{ReturnImmediately: c.Op == "start"}}
}

func (c call) connect(ctx context.Context) (*a2aclient.Client, error) {
	card, err := agentcard.DefaultResolver.Resolve(ctx, c.URL, agentcard.WithPath(c.CardPath))
	if err != nil {
		return nil, err
	}
	transport := map[string]a2aclient.FactoryOption{
		"JSONRPC":   a2aclient.WithJSONRPCTransport(http.DefaultClient),
		"HTTP+JSON": a2aclient.WithRESTTransport(http.DefaultClient),
		"GRPC":      a2agrpc.WithGRPCTransport(grpc.WithTransportCredentials(insecure.NewCredentials())),
	}[c.Binding]
	authorize := a2aclient.WithCallInterceptors(&a2aclient.AuthInterceptor{Service: c})
	return a2aclient.NewFromCard(ctx, card, a2aclient.WithDefaultsDisabled(), transport, authorize)
}

func (c call) perform(ctx context.Context, emit func(a2a.Event, error) bool) {
	client, err := c.connect(ctx)
	if err != nil {
		emit(nil, err)
		return
	}
	defer client.Destroy()
	switch c.Op {
	case "get":
		emit(client.GetTask(ctx, &a2a.GetTaskRequest{ID: c.Task}))
	case "cancel":
		emit(client.CancelTask(ctx, &a2a.CancelTaskRequest{ID: c.Task}))
	case "stream":
		client.SendStreamingMessage(ctx, c.request())(emit)
	default:
		emit(client.SendMessage(ctx, c.request()))
	}
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var c call
		if err := json.NewDecoder(r.Body).Decode(&c); err != nil {
			log.Fatal(err)
		}
		c.perform(a2aclient.AttachSessionID(r.Context(), "interop"), func(event a2a.Event, err error) bool {
			var line any = event
			if err != nil {
				line = map[string]string{"error": err.Error()}
			}
			json.NewEncoder(w).Encode(line)
			w.(http.Flusher).Flush()
			return err == nil
		})
	})))
}
