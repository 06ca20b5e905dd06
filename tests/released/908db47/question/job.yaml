# The job as it ran, with every key, link, time and kind that was found. Edit it, and give it to `graphops run`.
name: nightly
date: "2026-01-02"
graph:
  tables:
    customers:
      id: id
      kinds: {region: category}
    orders:
      time: placed_at
      links: {customer_id: customers, product_id: products}
      kinds: {returned: number}
    products:
      id: id
      kinds: {price: number, aisle: category}
  database: "/tmp/graphops-lst8bf5d/shop"
  find: false
question:
  for_each: customers
  none: orders
  within: "30d"
predict: true
resources: {executor: inline}
# unedited: bf48a894954da13f
