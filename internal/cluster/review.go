package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/virtnode/virtnode/pkg/client"
)

const (
	// Group is the API group in which RBAC grants rights on handlers. No resource of it is stored.
	Group = "node.virtnode.io"
	// reviewLife is how long a revoked token or right may still work.
	reviewLife  = 10 * time.Second
	reviewsKept = 1024
)

// User is the holder of a token.
type User struct {
	authenticationv1.UserInfo
	tokenHash [sha256.Size]byte
}

// Access is a right in RBAC's terms. An empty namespace is all of them.
type Access struct {
	Verb string
	// Resource may have a subresource, as in vms/exec.
	Resource        string
	Namespace, Name string
}

// Authenticate returns the user whose token is in an Authorization header. Its errors have gRPC codes.
func (c *Cluster) Authenticate(ctx context.Context, header string) (User, error) {
	token, found := strings.CutPrefix(header, "Bearer ")
	if !found || token == "" {
		return User{}, status.Error(codes.Unauthenticated, "the call has neither a client certificate nor a bearer token")
	}
	hash := sha256.Sum256([]byte(token))
	verdict, err := remembered(c.users, hash, func() (authenticationv1.TokenReviewStatus, error) {
		review, err := c.create(ctx, "/apis/authentication.k8s.io/v1/tokenreviews", authenticationv1.TokenReview{
			Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{client.TokenAudience}},
		})
		return review.Status, err
	})
	if err != nil {
		return User{}, err
	}
	// An authenticator that knows nothing of audiences accepts a token without naming ours.
	if !verdict.Authenticated || !slices.Contains(verdict.Audiences, client.TokenAudience) {
		return User{}, status.Errorf(codes.Unauthenticated, "the token is not valid for the audience %q", client.TokenAudience)
	}
	return User{verdict.User, hash}, nil
}

// Authorize returns nil if the user has a right. Its errors have gRPC codes.
func (c *Cluster) Authorize(ctx context.Context, user User, access Access) error {
	type question struct {
		tokenHash [sha256.Size]byte
		access    Access
	}
	allowed, err := remembered(c.decisions, question{user.tokenHash, access}, func() (bool, error) {
		resource, subresource, _ := strings.Cut(access.Resource, "/")
		spec := authorizationv1.SubjectAccessReviewSpec{
			User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Group: Group, Verb: access.Verb, Resource: resource, Subresource: subresource, Namespace: access.Namespace, Name: access.Name,
			},
		}
		for key, values := range user.Extra {
			spec.Extra[key] = authorizationv1.ExtraValue(values)
		}
		review, err := c.create(ctx, "/apis/authorization.k8s.io/v1/subjectaccessreviews", authorizationv1.SubjectAccessReview{Spec: spec})
		return review.Status.Allowed, err
	})
	if err != nil || allowed {
		return err
	}
	scope := "across the cluster"
	if access.Namespace != "" {
		scope = fmt.Sprintf("in the namespace %q", access.Namespace)
	}
	return status.Errorf(codes.PermissionDenied, "%s may not %s %s of the API group %s %s", user.Username, access.Verb, access.Resource, Group, scope)
}

// remembered returns a recent answer of the API server, or asks it. Without an answer the caller is refused.
func remembered[K comparable, V any](recent *cache.LRUExpireCache, key K, ask func() (V, error)) (V, error) {
	if value, found := recent.Get(key); found {
		return value.(V), nil
	}
	value, err := ask()
	if err != nil {
		slog.Warn("the API server did not review a caller", "error", err)
		return value, status.Error(codes.Unavailable, "the Kubernetes API server did not review the call")
	}
	recent.Add(key, value, reviewLife)
	return value, nil
}
