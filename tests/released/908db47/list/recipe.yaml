# Answers later questions with the saved model. Keep it beside the folder `recipe`.
name: nightly
date: "2026-01-02"
graph:
  tables:
    customers: {id: id}
    orders:
      time: placed_at
      links: {customer_id: customers, product_id: products}
    products: {id: id}
  database: "/tmp/graphops-lst8bf5d/shop"
  find: false
question:
  for_each: customers
  list: orders.product_id
  within: "30d"
  k: 3
predict: true
resources: {executor: inline}
recipe: recipe
