//! The servers to which the benchmarked loaders send their rows.

use std::net::{SocketAddr, TcpListener, TcpStream};

use standin::FakeWarehouse;

use crate::shapes::{Encoding, Feed};

pub const BACKENDS: usize = 3;

/// A stand-in that counts the rows of `shop.events`, and keeps none.
pub fn counting_warehouse(feed: Feed) -> FakeWarehouse {
    let warehouse = kit::warehouse(
        FakeWarehouse::builder()
            .backends(BACKENDS)
            .configure(|settings| settings.count_only = true),
    );
    let model = if feed.encoding == Encoding::Debezium {
        "UNIQUE"
    } else {
        "DUPLICATE"
    };
    warehouse.execute(&format!(
        "CREATE TABLE shop.events {}",
        feed.shape.table(model)
    ));
    warehouse
}

pub fn serve(answer: impl Fn(TcpStream) + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(answer));
    address
}
