package stack

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"time"
)

// KeyPair is a certificate and its private key, in PEM.
type KeyPair struct{ Certificate, Key string }

// Authority is a certificate authority that lives as long as its process.
type Authority struct {
	// Certificate is in PEM.
	Certificate string

	template *x509.Certificate
	key      *ecdsa.PrivateKey
}

// NewAuthority makes one that nothing trusts yet.
func NewAuthority() *Authority {
	a := &Authority{template: certificateTemplate("local stack")}
	a.template.IsCA, a.template.KeyUsage = true, x509.KeyUsageCertSign
	a.key = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	a.Certificate = a.sign(a.template, a.key)
	return a
}

// Issue makes a certificate for a server on loopback, or for a client known as CN=name.
func (a *Authority) Issue(name string) KeyPair {
	template := certificateTemplate(name)
	template.IPAddresses = []net.IP{net.ParseIP(loopback)}
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	return KeyPair{a.sign(template, key), toPEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))}
}

// Client trusts this authority alone, and keeps no connection open.
func (a *Authority) Client() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(a.Certificate))
	return &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
	}
}

func (a *Authority) sign(template *x509.Certificate, key *ecdsa.PrivateKey) string {
	return toPEM("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, a.template, key.Public(), a.key)))
}

func certificateTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
}

func toPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// must is for calls that fail only on parameters that are constants here.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Security is what a secured server asks of its clients.
type Security struct {
	Authority      *Authority
	User, Password string
}
