//! MIT's Kerberos KDC, run by `hack/logins.sh`.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::names::Port;
use crate::scratch::Scratch;
use crate::{PATIENCE, Process, host_ip, unique};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../hack/logins.sh");
/// The first run on a machine also installs the programs.
const DEADLINE: Duration = Duration::from_mins(15);

/// One realm's KDC, which listens on [`host_ip`] by TCP.
pub struct Kdc {
    pub realm: String,
    server: Option<Process>,
    port: Port,
    files: Scratch,
}

impl Kdc {
    pub fn start(realm: &str) -> Self {
        let mut kdc = Self {
            realm: realm.into(),
            server: None,
            port: Port::reserve(host_ip()),
            files: Scratch::new(),
        };
        let (folder, address) = (kdc.files.path.display(), kdc.address());
        let settings = format!(
            "[libdefaults]\ndefault_realm = {realm}\ndns_lookup_kdc = false\n\
             [logging]\nkdc = FILE:{folder}/log\n\
             [realms]\n{realm} = {{\nkdc_listen = \"\"\nkdc_tcp_listen = {address}\n\
             database_name = {folder}/principals\nkey_stash_file = {folder}/stash\n}}\n"
        );
        fs::write(kdc.files.path.join("krb5.conf"), settings).expect("a temporary file");
        kdc.run(&["kdb5_util", "create", "-s", "-P", "master-password"]);
        let mut server = kdc.spawn(&["krb5kdc", "-n"]);
        server.wait_for_stderr("starting...", PATIENCE);
        kdc.server = Some(server);
        kdc
    }

    /// `host:port`.
    pub fn address(&self) -> String {
        self.port.address.to_string()
    }

    /// Adds a principal whose tickets last at most `lifetime`, and returns its keytab. Like every principal
    /// in Active Directory, it must preauthenticate.
    pub fn add(&self, name: &str, lifetime: Duration) -> Vec<u8> {
        let lifetime = format!("{}s", lifetime.as_secs());
        self.admin(&[
            "addprinc",
            "-randkey",
            "+requires_preauth",
            "-maxlife",
            &lifetime,
            name,
        ]);
        self.rotate(name)
    }

    /// Gives a principal new keys, and returns a keytab with only those.
    pub fn rotate(&self, name: &str) -> Vec<u8> {
        let file = self.files.path.join(unique("keytab"));
        self.admin(&["ktadd", "-k", &file.to_string_lossy(), name]);
        fs::read(file).expect("a keytab")
    }

    /// Lets the principals of `other` get tickets for this realm's services.
    pub fn trust(&self, other: &Self) {
        let shared = format!("krbtgt/{}@{}", self.realm, other.realm);
        for kdc in [self, other] {
            kdc.admin(&["addprinc", "-pw", "shared-password", &shared]);
        }
    }

    /// How many ticket-granting tickets this principal has been issued.
    pub fn logins(&self, name: &str) -> usize {
        let log = fs::read_to_string(self.files.path.join("log")).expect("a log");
        let issued = format!(" {name}@{} for krbtgt/", self.realm);
        let is_login = |line: &&str| {
            line.contains("AS_REQ") && line.contains("ISSUE") && line.contains(&issued)
        };
        log.lines().filter(is_login).count()
    }

    fn admin(&self, arguments: &[&str]) {
        self.run(&[&["kadmin.local"], arguments].concat());
    }

    fn run(&self, arguments: &[&str]) {
        let mut process = self.spawn(arguments);
        let succeeded = process.wait(DEADLINE).success();
        assert!(succeeded, "{arguments:?} failed: {}", process.stderr());
    }

    fn spawn(&self, arguments: &[&str]) -> Process {
        let settings = self.files.path.join("krb5.conf");
        let mut command = Command::new(SCRIPT);
        command.arg("krb5").args(arguments);
        // The KDC reads both files, and would log each line twice if they were the same.
        command
            .env("KRB5_CONFIG", "/dev/null")
            .env("KRB5_KDC_PROFILE", &settings);
        Process::spawn(arguments[0], &command)
    }
}

/// The class path of the token validators in `hack/logins`.
pub(crate) fn validators() -> String {
    let mut script = Process::spawn("logins.sh", Command::new(SCRIPT).arg("classpath"));
    assert!(script.wait(DEADLINE).success(), "{}", script.stderr());
    script.stdout().trim().into()
}
