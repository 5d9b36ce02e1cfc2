// Package cluster is what a handler does as part of a Kubernetes cluster: it keeps
// its Node's labels and heartbeat, and has the API server judge its callers.
//
// It uses a bare REST client, since client-go's typed ones bring every kind of Kubernetes into the handler's memory.
package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const requestTimeout = 10 * time.Second

// Cluster is the API server, as one node's handler sees it. It may be used concurrently.
type Cluster struct {
	api      *rest.RESTClient
	nodeName string
	// users and decisions remember recent reviews.
	users, decisions *cache.LRUExpireCache
}

// Open reads a kubeconfig or, without one, the pod's own credentials. It does not contact the API server.
func Open(kubeconfig, nodeName string) (*Cluster, error) {
	config, err := rest.InClusterConfig()
	if kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("find the Kubernetes API server: %w", err)
	}
	// Only failures are decoded through the scheme.
	failures := runtime.NewScheme()
	metav1.AddToGroupVersion(failures, schema.GroupVersion{Version: "v1"})
	config.NegotiatedSerializer = serializer.NewCodecFactory(failures).WithoutConversion()
	config.Timeout, config.QPS, config.Burst = requestTimeout, 50, 100
	api, err := rest.UnversionedRESTClientFor(config)
	return &Cluster{api: api, nodeName: nodeName, users: cache.NewLRUExpireCache(reviewsKept), decisions: cache.NewLRUExpireCache(reviewsKept)}, err
}

func answer[T any](ctx context.Context, request *rest.Request) (object T, err error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return object, err
	}
	data, _ := result.Raw()
	return object, json.Unmarshal(data, &object)
}

func (c *Cluster) create[T any](ctx context.Context, path string, object T) (T, error) {
	data, err := json.Marshal(object)
	if err != nil {
		return object, err
	}
	return answer[T](ctx, c.api.Post().AbsPath(path).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(data))
}
