// `serve ADDRESS` is an HTTP/2 origin, with TLS or without. `ask URL` prints what Go's client sees of it.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
)

func main() {
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	scheme, address, _ := strings.Cut(os.Args[2], "://")
	server := &http.Server{Addr: address, Handler: http.HandlerFunc(answer), Protocols: protocols}
	switch {
	case os.Args[1] == "ask":
		askAll(os.Args[2], protocols)
	case scheme == "https":
		log.Fatal(server.ListenAndServeTLS("origin.pem", "origin.key"))
	default:
		log.Fatal(server.ListenAndServe())
	}
}

func answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Trailer", "X-Query")
	io.Copy(w, r.Body)
	w.Header().Set("X-Query", r.URL.RawQuery)
	w.(http.Flusher).Flush()
	switch r.URL.Path {
	case "/reset":
		panic(http.ErrAbortHandler)
	case "/cancel":
		<-r.Context().Done()
	}
}

func askAll(origin string, protocols *http.Protocols) {
	transport := &http.Transport{Protocols: protocols}
	// Go would not use the variable for a host on loopback.
	if proxy, _ := url.Parse(os.Getenv("https_proxy")); proxy.Host != "" {
		transport.Proxy = http.ProxyURL(proxy)
	}
	client := &http.Client{Transport: transport}
	fmt.Println(ask(client, origin+`/quote?filter={"a":1}`, 1))
	fmt.Println(ask(client, origin+"/reset", 5))
	fmt.Println(ask(client, origin+"/cancel", 5))
	answers := make([]string, 60)
	var all sync.WaitGroup
	for n := range answers {
		all.Go(func() { answers[n] = ask(client, origin+"/echo", n*n*100) })
	}
	all.Wait()
	fmt.Println(strings.Join(answers, "\n"))
}

func ask(client *http.Client, address string, size int) string {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, "POST", address, bytes.NewReader(bytes.Repeat([]byte("x"), size)))
	response, err := client.Do(request)
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	if strings.HasSuffix(address, "/cancel") {
		cancel()
		return response.Status
	}
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%s %s sha256:%x %v %v", response.Proto, response.Status, sha256.Sum256(body), response.Trailer, err)
}
