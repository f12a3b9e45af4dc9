//! Reads certificates and keys from PEM files. An error names the flag and the file, and quotes
//! nothing from it: the parser's own errors would.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustls::RootCertStore;
use rustls::pki_types::pem::{Error, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_FILE_BYTES: u64 = 4 << 20;
const DAMAGED: &str = "its PEM is damaged or cut short";

#[derive(PartialEq)]
pub(super) struct Pem {
    flag: &'static str,
    path: PathBuf,
    text: String,
}

impl Pem {
    pub(super) fn read(flag: &'static str, path: &Path) -> Result<Self, String> {
        let name = path.to_string_lossy();
        // `LS0tLS` is `-----` in Base64, as a Kubernetes secret has it.
        if name.contains("-----") || name.starts_with("LS0tLS") || name.contains('\n') {
            return Err(format!("--{flag} takes the name of a file, not what is in it"));
        }
        let bytes = read_bounded(path)
            .map_err(|error| format!("--{flag} {path:?}: cannot read it: {error}"))?;
        // A chain that was joined from several files can have a byte order mark before each part.
        let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
        Ok(Self { flag, path: path.into(), text })
    }

    pub(super) fn problem(&self, cause: impl Display) -> String {
        format!("{self}: {cause}")
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        // The parser ignores a truncated BEGIN line, and would accept half of a chain.
        let last_line = self.text.trim_end().lines().last().unwrap_or_default();
        if !last_line.is_empty() && "-----BEGIN".starts_with(last_line) {
            return Err(self.problem(DAMAGED));
        }
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.text.as_bytes()).collect();
        match all.map_err(|_| self.problem(DAMAGED))? {
            all if all.is_empty() => {
                Err(self
                    .problem("there is no certificate in it; give a PEM file, in ASCII or UTF-8"))
            }
            all => Ok(all),
        }
    }

    pub(super) fn roots(&self) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            let added = roots.add(certificate);
            added.map_err(|error| self.problem(format!("a certificate is unusable: {error}")))?;
        }
        Ok(roots)
    }

    pub(super) fn key(&self) -> Result<PrivateKeyDer<'static>, String> {
        if self.text.contains("BEGIN ENCRYPTED") || self.text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self.problem("the key has a passphrase; remove it with `openssl pkey`"));
        }
        PrivateKeyDer::from_pem_slice(self.text.as_bytes()).map_err(|error| match error {
            Error::NoItemsFound => {
                self.problem("there is no private key in it; give a PEM file, in ASCII or UTF-8")
            }
            _ => self.problem(DAMAGED),
        })
    }
}

impl Display for Pem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "--{} {:?}", self.flag, self.path)
    }
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe could be read only once, and opening it may never return.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(bytes)
}
