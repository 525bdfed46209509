use criterion::{BenchmarkId, Criterion, Throughput};
use salt_crypto::sign_in::{Attempt, Outcome, Request, Trust};
use salt_crypto::{Credentials, EncryptionAlgorithm, EpochSecret, MasterIdentity, MinionCache};
use salt_crypto::{PrivateKey, SigningAlgorithm, SymmetricKey};
use salt_proto::{Envelope, Value};

/// A build has one. Add `--no-default-features` for the other.
const BACK_END: &str = if cfg!(feature = "aws-lc") { "aws-lc" } else { "pure Rust" };

pub(crate) fn crypticle(criterion: &mut Criterion) {
    let (mut group, key) = (criterion.benchmark_group("crypticle"), SymmetricKey::generate());
    for size in [256, 16 << 10, 1 << 20] {
        let value = Value::Bytes(vec![0xff; size]);
        let sealed = key.seal(&value, None).unwrap();
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(BenchmarkId::new("seal", size), |b| {
            b.iter(|| key.seal(&value, None).unwrap())
        });
        group.bench_function(BenchmarkId::new("open", size), |b| {
            b.iter(|| key.open(&sealed, None).unwrap())
        });
    }
}

pub(crate) fn rsa(criterion: &mut Criterion) {
    let (private, secret) =
        (PrivateKey::generate(2048).unwrap(), SymmetricKey::generate().export());
    let (public, signing, wrapping) =
        (private.public_key(), SigningAlgorithm::default(), EncryptionAlgorithm::default());
    let signature = private.sign(signing, b"load").unwrap();
    let wrapped = public.encrypt(wrapping, secret.as_bytes()).unwrap();
    let mut group = criterion.benchmark_group(format!("rsa-2048 {BACK_END}"));
    group.bench_function("sign", |b| b.iter(|| private.sign(signing, b"load").unwrap()));
    group.bench_function("verify", |b| {
        b.iter(|| public.verify(signing, b"load", &signature).unwrap())
    });
    group.bench_function("wrap", |b| {
        b.iter(|| public.encrypt(wrapping, secret.as_bytes()).unwrap())
    });
    group.bench_function("unwrap", |b| b.iter(|| private.decrypt_key(wrapping, &wrapped).unwrap()));
}

pub(crate) fn sign_in(criterion: &mut Criterion) {
    let master = MasterIdentity::new(PrivateKey::generate(2048).unwrap());
    let minion =
        Credentials::new("web1".parse().unwrap(), PrivateKey::generate(2048).unwrap()).unwrap();
    let trust = Trust::new().pinned(master.key().public_key().clone());
    let (publish_key, epoch, cache) =
        (SymmetricKey::generate(), EpochSecret::generate(), MinionCache::new());
    let answer = |request: &bytes::Bytes| {
        let request = Request::parse(Envelope::unpack(request).unwrap()).unwrap();
        request.accept(&master, &publish_key, &epoch, 4505, &cache).unwrap()
    };
    let mut group = criterion.benchmark_group(format!("sign-in {BACK_END}"));
    let (request, _) = Attempt::start(&minion, &trust).unwrap();
    group.bench_function("master", |b| b.iter(|| answer(&request)));
    group.bench_function("both ends", |b| {
        b.iter(|| {
            let (request, attempt) = Attempt::start(&minion, &trust).unwrap();
            assert!(matches!(attempt.finish(&answer(&request)), Ok(Outcome::Accepted(_))));
        });
    });
}
