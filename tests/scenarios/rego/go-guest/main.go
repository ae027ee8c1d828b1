//go:build wasip1

// A policy that is a WASI command, or a waPC reactor when built with -buildmode=c-shared.
// It searches its input as text, because encoding/json would double the time to compile it.
package main

import (
	"bytes"
	"io"
	"os"
	"strconv"
	"time"
	"unsafe"
)

//go:wasmimport host call
func commandCall(binding, namespace, operation, payload string) uint32

//go:wasmimport wapc __host_call
func wapcCall(binding, namespace, operation, payload string) uint32

//go:wasmimport wapc __host_response_len
func hostResponseLength() uint32

//go:wasmimport wapc __host_response
func hostResponse(buffer unsafe.Pointer)

//go:wasmimport wapc __guest_request
func guestRequest(operation, payload unsafe.Pointer)

//go:wasmimport wapc __guest_response
func guestResponse(reply string)

var evaluations int

func answer(operation string, input []byte, resolve func(host string) []byte) string {
	has := func(word string) bool { return bytes.Contains(input, []byte(word)) }
	switch {
	case operation == "protocol_version":
		return `"v1"`
	case operation != "validate":
		return `{"valid":` + strconv.FormatBool(!has("nonsense")) + `,"message":"no nonsense"}`
	case has("please-panic"):
		panic("as requested")
	case has("please-resolve"):
		return `{"accepted":false,"message":` + strconv.Quote(string(resolve(`"localhost"`))) + `}`
	case has("please-count"):
		// Sleeping in a goroutine needs the host's clock and poll_oneoff.
		done := make(chan int)
		go func() { time.Sleep(time.Millisecond); evaluations++; done <- evaluations }()
		return `{"accepted":false,"message":"evaluation ` + strconv.Itoa(<-done) + `"}`
	}
	return `{"accepted":true}`
}

//go:wasmexport __guest_call
func guestCall(operationLength, payloadLength uint32) uint32 {
	operation, payload := make([]byte, operationLength+1), make([]byte, payloadLength+1)
	guestRequest(unsafe.Pointer(&operation[0]), unsafe.Pointer(&payload[0]))
	guestResponse(answer(string(operation[:operationLength]), payload, func(host string) []byte {
		wapcCall("kubewarden", "net", "v1/dns_lookup_host", host)
		reply := make([]byte, hostResponseLength()+1)
		hostResponse(unsafe.Pointer(&reply[0]))
		return reply[:len(reply)-1]
	}))
	return 1
}

func readStdin() []byte {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		panic(err)
	}
	return input
}

func main() {
	reply := answer(os.Args[1], readStdin(), func(host string) []byte {
		commandCall("kubewarden", "net", "v1/dns_lookup_host", host)
		return readStdin()
	})
	if _, err := os.Stdout.WriteString(reply); err != nil {
		panic(err)
	}
}
