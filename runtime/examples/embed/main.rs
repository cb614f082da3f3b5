//! Embeds sentences with all-MiniLM-L6-v2, for many tokio clients at once.
//!
//! ```sh
//! pip install 'iree-base-compiler==3.14.*' onnx huggingface_hub
//! runtime/examples/embed/import_model.py minilm
//! cargo run --release -p taskweft --features iree,tokio --example embed -- minilm "A sentence." "Another."
//! ```
//!
//! Each sentence is one client's request, and gets a line of 384 numbers. Meanwhile a client sends an id that
//! the model does not have, which fails only its own request. Last, one hangs up, which stops its work.

mod word_piece;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use taskweft::compile::{Compiler, Language};
use taskweft::mlir::ParameterArchive;
use taskweft::{BoxError, Context, ErrorKind, Kernel, Place, Result, Source};
use word_piece::{MAX_TOKENS, WordPiece};

struct Server {
    ctx: Context,
    cpu: Place,
    model: Kernel,
}

impl Server {
    /// Compiles the model, or finds it in the cache, and maps its weights.
    fn start(folder: &Path) -> Result<Self, BoxError> {
        let source = Source::from_file(folder.join("model.mlir"))?.strict();
        let compiled = Compiler::new().compile(Language::Mlir, &source, "cpu")?;
        let entry = compiled.functions().pop().ok_or("the model is empty")?;
        let weights = ParameterArchive::open(folder.join("model.irpa"))?;
        let model = Kernel::new(entry).mlir(Source::from(compiled).parameters(&weights));

        let ctx = Context::new()?;
        let cpu = ctx.place("cpu:0")?;
        cpu.load(&model).wait()?;
        Ok(Self { ctx, cpu, model })
    }

    /// One request: the embedding of each sentence. Dropping this future drops the group, which stops the call.
    async fn embed(self: Arc<Self>, sentences: Vec<Vec<i64>>) -> Result<Vec<Vec<f32>>> {
        let request = self.ctx.group();
        let tokens = sentences.iter().map(Vec::len).max().unwrap_or(0);
        let padded = |value: fn(i64) -> i64| {
            let rows = sentences
                .iter()
                .flat_map(|ids| (0..tokens).map(move |at| ids.get(at).map_or(0, |&id| value(id))));
            (self.ctx).data_with_shape(&[sentences.len(), tokens], rows.collect())
        };
        let (ids, mask, types) = (padded(|id| id)?, padded(|_| 1)?, padded(|_| 0)?);

        let call = request.task((ids.read(), mask.read(), types.read()));
        let call = call.on(&self.cpu).call(&self.model);
        let results = call.submit_async().await.await?;

        // The result has a vector for each token. A sentence's is their sum, scaled to length one.
        let (states, width) = (results[0].data::<f32>()?, results[0].shape()[2]);
        let pool = request.task(states.read()).prepare(move |states| {
            let each = states.chunks(tokens * width).zip(&sentences);
            each.map(|(states, ids)| unit_sum(&states[..ids.len() * width], width))
                .collect()
        });
        pool.submit_async().await.await
    }
}

fn unit_sum(vectors: &[f32], width: usize) -> Vec<f32> {
    let sum = |at: usize| vectors[at..].iter().step_by(width).sum::<f32>();
    let sums: Vec<f32> = (0..width).map(sum).collect();
    let length = sums.iter().map(|x| x * x).sum::<f32>().sqrt();
    sums.iter().map(|x| x / length).collect()
}

async fn serve(server: Arc<Server>, sentences: Vec<Vec<i64>>) -> Result<(), BoxError> {
    let client = |request| tokio::spawn(server.clone().embed(request));
    let with_bad_id = client(vec![vec![101, 1 << 40, 102]]);
    let with_all = client(sentences.clone());
    let with_one: Vec<_> = sentences.into_iter().map(|ids| client(vec![ids])).collect();

    let refusal = with_bad_id.await?.expect_err("there is no such id");
    eprintln!("A bad id failed its request: {refusal}");
    for (client, batched) in with_one.into_iter().zip(with_all.await??) {
        let alone = client.await??.remove(0);
        let agree = alone.iter().zip(batched).all(|(a, b)| (a - b).abs() < 1e-5);
        assert!(agree, "padding changed an embedding");
        println!("{alone:?}");
    }

    // This is most of a second's work for every core.
    let batch = vec![vec![1000; MAX_TOKENS]; 8 * thread::available_parallelism()?.get()];
    let patience = Duration::from_millis(50);
    let answer = tokio::time::timeout(patience, server.clone().embed(batch)).await;
    assert!(answer.is_err(), "the long request was answered");
    let hung_up = Instant::now();
    let end = server.ctx.wait_all_async().await;
    let end = end.expect_err("the call must not run to its end");
    assert_eq!(end.first_cause().kind(), ErrorKind::Cancelled);
    eprintln!(
        "A dropped request stopped in {:.1?}: {end}",
        hung_up.elapsed()
    );

    Ok(server.ctx.close_async().await?)
}

fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if arguments.len() < 2 {
        return Err("name the folder that import_model.py wrote, and some sentences".into());
    }
    let (folder, sentences) = (Path::new(&arguments[0]), &arguments[1..]);
    let server = Arc::new(Server::start(folder)?);
    let tokenizer = WordPiece::new(&fs::read_to_string(folder.join("vocab.txt"))?)?;
    let sentences = sentences.iter().map(|text| tokenizer.encode(text));

    let mut executor = tokio::runtime::Builder::new_current_thread();
    let executor = executor.enable_time().build()?;
    executor.block_on(serve(server, sentences.collect()))
}
