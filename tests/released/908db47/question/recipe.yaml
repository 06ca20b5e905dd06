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
  none: orders
  within: "30d"
predict: true
resources: {executor: inline}
recipe: recipe
